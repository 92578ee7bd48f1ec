import { readFileSync } from 'node:fs';
import { Agent, createServer } from 'node:https';
import { expect, onTestFinished, test } from 'vitest';
import { listen } from '../../sandbox/listen.ts';
import { Api } from '../../src/cluster/api.ts';
import type { Connection } from '../../src/cluster/connection.ts';
import { createCertificate } from '../service/programs.ts';

test('a write is not sent if the Lease expires while its connection is being established', async () => {
  const [cert, key] = Object.values(createCertificate()).map((path) => readFileSync(path));
  const requestedPaths: string[] = [];
  const server = createServer({ cert, key }, (request, response) => {
    requestedPaths.push(request.url!);
    response.end('{}');
  });
  const { port, close } = await listen(server);
  onTestFinished(close);
  let isOpen = true;
  const connection = {
    server: `https://127.0.0.1:${port}`,
    credentials: async () => ({ agent: new Agent({ ca: cert }), headers: {} }),
  } as unknown as Connection;
  const api = new Api(connection, {
    signal: new AbortController().signal,
    assertOpen() {
      if (!isOpen) throw new Error('The write gate is closed.');
    },
  });

  await api.post('/in-time', {});
  server.on('connection', () => {
    isOpen = false;
  });
  await expect(api.post('/too-late', {})).rejects.toThrow('The write gate is closed.');
  expect(requestedPaths).toEqual(['/in-time']);
});

import { once } from 'node:events';
import { createServer, type IncomingMessage } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';

export interface HttpResponse {
  status?: number;
  headers?: Record<string, string>;
  body?: string;
}

/** An HTTP server on a free loopback port. A handler that returns `lost` drops the connection. */
export async function startLoopbackServer(
  handle: (request: IncomingMessage, body: string) => HttpResponse | 'lost' | Promise<HttpResponse>,
) {
  const server = createServer(async (request, response) => {
    const body = await text(request).catch(() => undefined);
    const result = body === undefined ? 'lost' : await handle(request, body);
    if (result === 'lost') response.destroy();
    else response.writeHead(result.status ?? 200, result.headers).end(result.body);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    close() {
      server.close();
      server.closeAllConnections();
    },
  };
}

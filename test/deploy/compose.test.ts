import { dirname } from 'node:path';
import { expect, it, onTestFinished } from 'vitest';
import { waitUntil } from '../../sandbox/wait-until.ts';
import { findProgram } from '../../src/process/find.ts';
import { createPrivateDirectory, spawnSupervised } from '../../src/process/supervised-process.ts';
import { connectRedis } from '../../src/queue/connection.ts';
import { readComposeConfig, runProgram } from './tools.ts';

it.each([{}, { NODEROLL_API_TOKEN: '' }])('Compose refuses to start with no token: %j', async (env) => {
  await expect(readComposeConfig(env as Record<string, string>)).rejects.toThrow(
    /NODEROLL_API_TOKEN.*long random value/,
  );
});

it('Compose publishes the API on loopback alone, and gives Redis no network', async () => {
  const { noderoll, redis } = (await readComposeConfig({ NODEROLL_API_TOKEN: 'token' })).services;
  expect(noderoll.ports).toMatchObject([{ host_ip: '127.0.0.1' }]);
  expect([redis.network_mode, redis.ports]).toEqual(['none', undefined]);
});

it("Compose's Redis is healthy at noderoll's address for it, and keeps its data through a kill", async () => {
  const { noderoll, redis } = (await readComposeConfig({ NODEROLL_API_TOKEN: 'token' })).services;
  const volume = createPrivateDirectory('compose-', '/tmp');
  onTestFinished(volume.remove);
  const toHostPath = (service: any, text: string) =>
    text.replace(service.volumes.find(({ source }: any) => source === 'redis').target, volume.path);
  const env = { PATH: dirname(await findProgram('redis-server')) };
  const [program, ...args] = redis.command.map((argument: string) => toHostPath(redis, argument));
  const [, check, ...checkArgs] = redis.healthcheck.test.map((argument: string) => toHostPath(redis, argument));
  const startRedis = async () => {
    const server = spawnSupervised(program, args, { env });
    onTestFinished(server.stop);
    await waitUntil(() => runProgram(check, checkArgs, { env }));
    return server;
  };

  const first = await startRedis();
  const client = connectRedis(toHostPath(noderoll, noderoll.environment.NODEROLL_REDIS_URL));
  onTestFinished(() => client.disconnect());
  await client.set('history', 'kept');
  await first.stop();
  await startRedis();
  expect(await client.get('history')).toBe('kept');
});

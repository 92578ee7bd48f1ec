import { inspect } from 'node:util';
import { Queue, Worker } from 'bullmq';
import { expect, onTestFinished, test } from 'vitest';
import { findFreePort } from '../../sandbox/listen.ts';
import { waitUntil } from '../../sandbox/wait-until.ts';
import { InputError } from '../../src/model/errors.ts';
import { assertReachable, connectRedis } from '../../src/queue/connection.ts';
import { createCertificate, startRedis } from './programs.ts';

const PASSWORD = 'p@ss/word#1';
const userInfo = `:${encodeURIComponent(PASSWORD)}@`;

/** Returns a function that adds a job and waits until a worker has run it. */
function createJobRunner(url: string) {
  const connection = connectRedis(url);
  const completedJobs: string[] = [];
  const queue = new Queue('jobs', { connection }).on('error', () => {});
  const worker = new Worker('jobs', async (job) => completedJobs.push(job.name), { connection }).on('error', () => {});
  onTestFinished(async () => {
    await worker.close(true);
    connection.disconnect();
  });
  return async (name: string) => {
    await queue.add(name, {});
    await waitUntil(() => completedJobs.includes(name));
  };
}

test('jobs run over TLS with a password, and again after Redis restarts', async () => {
  const [{ cert, key }, port] = [createCertificate(), await findFreePort()];
  const settings = [
    'port 0',
    `tls-port ${port}`,
    `tls-cert-file ${cert}`,
    `tls-key-file ${key}`,
    'tls-auth-clients no',
    `requirepass "${PASSWORD}"`,
  ];
  const server = await startRedis(settings);
  const url = `rediss://${userInfo}127.0.0.1:${port}/2?ca=${cert}`;
  await assertReachable(url);
  await expect(assertReachable(url.split('?')[0]!)).rejects.toThrow(/self.signed/);
  const rejection = await assertReachable(url.replace(userInfo, ':mistyped@')).catch((error) => error);
  expect([rejection.name, /WRONGPASS/.test(rejection.message), inspect(rejection).includes('mistyped')]).toEqual([
    'InputError',
    true,
    false,
  ]);
  const runJob = createJobRunner(url);
  await runJob('before');
  await server.stop();
  await expect(assertReachable(url)).rejects.toThrow(`Cannot use the Redis at 127.0.0.1:${port}`);
  await startRedis(settings);
  await runJob('after');
});

test('jobs continue when Sentinel promotes a replica', async () => {
  const [masterPort, replicaPort, sentinelPort] = [await findFreePort(), await findFreePort(), await findFreePort()];
  const authSettings = [`requirepass "${PASSWORD}"`, `masterauth "${PASSWORD}"`, 'repl-diskless-sync-delay 0'];
  const master = await startRedis([`port ${masterPort}`, ...authSettings]);
  const replica = await startRedis([`port ${replicaPort}`, `replicaof 127.0.0.1 ${masterPort}`, ...authSettings]);
  await waitUntil(() => replica.getOutputTail().includes('Finished with success'));
  const sentinelSettings = [
    `monitor main 127.0.0.1 ${masterPort} 1`,
    `auth-pass main "${PASSWORD}"`,
    'down-after-milliseconds main 1500',
    // By default, a failover that times out is not retried for six minutes.
    'failover-timeout main 10000',
  ];
  const sentinel = await startRedis(
    [`port ${sentinelPort}`, 'requirepass watchword', ...sentinelSettings.map((line) => `sentinel ${line}`)],
    '--sentinel',
  );
  await waitUntil(() => sentinel.getOutputTail().includes('+slave'));
  const url = `redis+sentinel://${userInfo}127.0.0.1:${sentinelPort}/main?sentinelPassword=watchword`;
  await assertReachable(url);
  await expect(assertReachable(url.replace('/main', '/other'))).rejects.toThrow(InputError);
  const runJob = createJobRunner(url);
  await runJob('before');
  await master.stop();
  await runJob('after');
  expect(replica.getOutputTail()).toContain('MASTER MODE enabled');
});

test.each([
  'localhost:6379',
  'http://:secret@localhost',
  'redis://:secret/1@localhost',
  'redis://:secret#1@localhost',
  'redis://:secret%@localhost',
  'redis://:secret@localhost:port',
  'redis://:secret@localhost/first',
  'redis://:secret@localhost:1,localhost:2',
  'redis://localhost?password=secret',
  'rediss://:secret@localhost?ca=/no/such/file',
  'redis+sentinel://:secret@localhost',
])('%s is rejected, and not quoted', (url) => {
  expect(() => connectRedis(url)).toThrow(/^The Redis URL (?!.*secret)/);
});

import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { waitUntil } from '../../../sandbox/wait-until.ts';
import { findProgram } from '../../../src/process/find.ts';
import { type SupervisedProcess, spawnSupervised } from '../../../src/process/supervised-process.ts';
import { type ChaosTestRun, killProcess, type Scenario } from '../test-run.ts';

const getSocketPath = ({ sandbox }: ChaosTestRun) => join(sandbox.controlPlane.directory, 'redis.sock');

function sendCommand(socket: string, command: string): Promise<string> {
  return text(connect(socket).end(`${command}\r\n`));
}

async function startRedis(testRun: ChaosTestRun): Promise<SupervisedProcess> {
  const flags = ['--port', '0', '--unixsocket', getSocketPath(testRun), '--save', ''];
  const redis = spawnSupervised(await findProgram('redis-server'), flags, {
    cwd: testRun.sandbox.controlPlane.directory,
  });
  testRun.sandbox.onStop(redis.stop);
  testRun.env.NODEROLL_REDIS_URL = getSocketPath(testRun);
  await waitUntil(() => /ready to accept/i.test(redis.getOutputTail()), 'Redis to start');
  return redis;
}

/** The outage lasts until noderoll has reported it on stderr. */
function createOutageScenario(
  name: string,
  begin: (redis: SupervisedProcess, testRun: ChaosTestRun) => unknown,
  end: typeof begin,
): Scenario {
  return {
    name,
    async run(testRun) {
      const redis = await startRedis(testRun);
      const run = testRun.startCommand();
      await testRun.interceptMidRollout(run, async () => void (await begin(redis, testRun)));
      await waitUntil(() => run.stderr.includes('Redis'), 'the outage to be reported', 30_000);
      await end(redis, testRun);
      await testRun.expectDone(run);
    },
  };
}

export const REDIS_FAULTS: Scenario[] = [
  {
    name: 'Redis flushed repeatedly',
    async run(testRun) {
      await startRedis(testRun);
      testRun.addHook('after', async () => {
        if (testRun.random.nextBoolean(15)) await sendCommand(getSocketPath(testRun), 'FLUSHALL');
      });
      await testRun.expectDone();
    },
  },
  {
    name: 'SIGKILL on a shared Redis, which keeps no queue',
    async run(testRun) {
      await startRedis(testRun);
      const run = testRun.startCommand();
      await testRun.interceptMidRollout(run, () => killProcess(run));
      await testRun.expectDone();
      assert.equal(await sendCommand(getSocketPath(testRun), 'KEYS *'), '*0\r\n');
    },
  },
  {
    name: 'the private Redis restarted',
    async run(testRun) {
      const { path } = testRun.directory;
      const run = testRun.startCommand();
      await testRun.interceptMidRollout(run, async () => {
        const redisDirectory = readdirSync(path).find((name) => name.startsWith('noderoll-redis-'))!;
        await sendCommand(join(path, redisDirectory, 'redis.sock'), 'SHUTDOWN NOSAVE');
      });
      await testRun.expectDone(run);
    },
  },
  createOutageScenario(
    'Redis unreachable, then restarted',
    (redis) => redis.stop(),
    (_redis, testRun) => startRedis(testRun),
  ),
  createOutageScenario(
    'Redis suspended, then continued',
    (redis) => redis.process.kill('SIGSTOP'),
    (redis) => redis.process.kill('SIGCONT'),
  ),
  createOutageScenario(
    'Redis temporarily out of memory',
    (_redis, testRun) => sendCommand(getSocketPath(testRun), 'CONFIG SET maxmemory 1'),
    (_redis, testRun) => sendCommand(getSocketPath(testRun), 'CONFIG SET maxmemory 0'),
  ),
];

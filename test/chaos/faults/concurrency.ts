import assert from 'node:assert/strict';
import type { RunningProcess } from '../../../sandbox/command-line.ts';
import { waitUntil } from '../../../sandbox/wait-until.ts';
import { type ChaosTestRun, getExitState, killProcess, type Scenario } from '../test-run.ts';
import { classifyWrite } from '../writes.ts';

const SHORT_LEASE = { NODEROLL_LEASE_SECONDS: '4' };

const waitForStandby = (run: RunningProcess) =>
  waitUntil(() => run.stderr.includes('waiting for leader election'), 'the second process to stand by');

function createSuspendedLeaderScenario(resumeTime: 'midway' | 'after the end' | 'after an abort'): Scenario {
  return {
    name: `a leader suspended past its Lease, and continued ${resumeTime}`,
    async run(testRun) {
      const proxy = await testRun.addProxy();
      const first = testRun.startCommand('run', { env: SHORT_LEASE });
      await testRun.interceptMidRollout(first, () => first.kill('SIGSTOP'));
      const second = testRun.startCommand(resumeTime === 'after an abort' ? 'abort' : 'run', { proxy });
      if (resumeTime === 'midway')
        await waitUntil(() => proxy.calls.filter((call) => classifyWrite(call) === 'record').length > 2);
      else await second.done;
      const before = testRun.proxy.calls.length;
      first.kill('SIGCONT');
      if (resumeTime === 'after an abort') await testRun.expectAborted(second);
      else await testRun.expectDone(second);
      assert.deepEqual(getExitState(await first.done), resumeTime === 'after an abort' ? [3, 'aborted'] : [0, 'done']);
      const accepted = testRun.proxy.calls.slice(before).filter(({ status = 0 }) => status < 300);
      assert.deepEqual(
        accepted.map(classifyWrite).filter((write) => write && write !== 'lease'),
        [],
      );
    },
  };
}

function getBatchOptions({ sandbox }: ChaosTestRun) {
  const provider = { type: 'webhook', url: `${sandbox.provider.url}/pools/batch` };
  return { settings: { name: 'batch', nodes: { selector: 'pool=batch' }, provider } };
}

const OVERLAPPING_ROLLOUT = { settings: { name: 'twin' } };

export const CONCURRENCY_FAULTS: Scenario[] = [
  {
    name: 'two processes started at once',
    async run(testRun) {
      await Promise.all([testRun.expectDone(), testRun.expectDone()]);
    },
  },
  {
    name: 'two processes, and the leader killed',
    async run(testRun) {
      const first = testRun.startCommand();
      await testRun.interceptMidRollout(first, async () => {
        await waitForStandby(testRun.startCommand());
        return killProcess(first);
      });
      await testRun.expectDone(testRun.processes[1]);
    },
  },
  createSuspendedLeaderScenario('midway'),
  createSuspendedLeaderScenario('after the end'),
  createSuspendedLeaderScenario('after an abort'),
  {
    name: "a suspended leader's claim on the record is applied after its successor's",
    async run(testRun) {
      const proxy = await testRun.addProxy();
      const first = testRun.startCommand('run', { env: SHORT_LEASE });
      const suspendLeader = async () => {
        first.kill('SIGSTOP');
        await testRun.interceptMidRollout(testRun.startCommand('run', { proxy }));
      };
      await testRun.interceptWrite(first, 'before', 'record', suspendLeader, 2);
      await testRun.expectDone(testRun.processes[1]);
      await killProcess(first);
    },
  },
  {
    name: 'two rollouts that share workloads',
    twoPools: true,
    async run(testRun) {
      await Promise.all([
        testRun.expectDone(),
        testRun.expectDone(testRun.startCommand('run', getBatchOptions(testRun))),
      ]);
    },
  },
  {
    name: 'two rollouts that share workloads, one killed midway',
    twoPools: true,
    async run(testRun) {
      const run = testRun.startCommand();
      await testRun.interceptWrite(run, testRun.random.pickOne(['before', 'after']), 'cordon', undefined, 1);
      await testRun.interceptWrite(
        run,
        testRun.random.pickOne(['before', 'after']),
        'record',
        () => killProcess(run),
        testRun.random.nextInt(1, 3),
      );
      const other = testRun.startCommand('run', getBatchOptions(testRun));
      await testRun.interceptWrite(other, 'after', 'cordon', undefined, 1);
      await Promise.all([testRun.expectDone(), testRun.expectDone(other)]);
    },
  },
  {
    name: 'two rollouts that share nodes',
    async run(testRun) {
      await Promise.all([testRun.expectDone(), testRun.expectDone(testRun.startCommand('run', OVERLAPPING_ROLLOUT))]);
    },
  },
  {
    name: 'two rollouts that share nodes, one killed midway',
    async run(testRun) {
      const run = testRun.startCommand();
      await testRun.interceptMidRollout(run, () => killProcess(run));
      const { status, json } = await testRun.startCommand('run', OVERLAPPING_ROLLOUT).done;
      assert.deepEqual([status, json.blockers.map(({ reason }) => reason)], [3, ['other-rollout']]);
      await testRun.expectDone();
      await testRun.expectDone(testRun.startCommand('run', OVERLAPPING_ROLLOUT));
    },
  },
];

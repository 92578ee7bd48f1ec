import assert from 'node:assert/strict';
import { isDetached } from '../../../sandbox/audit/workloads.ts';
import type { RunningProcess } from '../../../sandbox/command-line.ts';
import { getObjectName, type Manifest } from '../../../sandbox/kinds.ts';
import type { Hook } from '../../../sandbox/webhook-provider-server.ts';
import { type ChaosTestRun, killProcess, type Scenario } from '../test-run.ts';
import type { Call } from '../writes.ts';
import { blockHandovers } from './handovers.ts';

const RECORD = 'kube-system/noderoll-workers';
const EXIT_INVALID_INPUT = 2;
const CORRUPTIONS: Manifest[] = [{ wishes: 'null' }, { wishes: '[{"ty' }, { settings: '{"name":"work' }];

const deleteRecord = ({ sandbox }: ChaosTestRun) => sandbox.api.delete('ConfigMap', RECORD);

function interceptFirstDrain(testRun: ChaosTestRun, run: RunningProcess, handler: Hook<Call>): Promise<void> {
  return testRun.interceptWrite(run, 'after', testRun.random.pickOne(['cordon', 'eviction']), handler, 1);
}

/** Exit status 2 would claim that nothing was modified. */
async function expectRecordFailure(run: RunningProcess): Promise<void> {
  const { status, stderr } = await run.done;
  assert.ok(status !== 0 && status !== EXIT_INVALID_INPUT, `The run exited with status ${status}.`);
  assert.match(stderr, /record|ConfigMap/, 'The run did not name the record as the cause.');
}

/** Without a record there is no rollout state to assert, so `assertInvariants` checks the cleanup. */
async function abortWithoutRecord(testRun: ChaosTestRun): Promise<void> {
  testRun.wasAborted = true;
  const hasLeftovers = (await testRun.sandbox.audit.findLeakedState()).length > 0;
  const { status, stderr } = await testRun.startCommand('abort').done;
  assert.ok(status === 0 || !hasLeftovers, `abort exited with status ${status}: ${stderr}`);
}

/** Returns the name of the detached pod. */
async function killDuringHandover(testRun: ChaosTestRun): Promise<string> {
  blockHandovers(testRun);
  const run = testRun.startCommand();
  await testRun.interceptWrite(run, 'after', 'detach', () => killProcess(run), 1);
  return (await listDetachedPods(testRun))[0]!;
}

async function listDetachedPods({ sandbox }: ChaosTestRun): Promise<string[]> {
  return (await sandbox.api.list('Pod')).filter(isDetached).map(getObjectName);
}

/** Restores pods only. Terminating a surge machine takes the provider, and so a second abort with the rollout file. */
async function abortWithoutFile(testRun: ChaosTestRun): Promise<void> {
  await testRun.startProcess(['abort', 'workers', '--yes']).done;
  assert.deepEqual({ detachedPods: await listDetachedPods(testRun) }, { detachedPods: [] });
}

export const RECORD_FAULTS: Scenario[] = [
  {
    name: 'record deleted while a leader is running',
    async run(testRun) {
      const run = testRun.startCommand();
      await testRun.interceptMidRollout(run, () => deleteRecord(testRun));
      testRun.wasAborted = true;
      await expectRecordFailure(run);
    },
  },
  {
    name: 'record deleted after SIGKILL, then abort',
    async run(testRun) {
      const run = testRun.startCommand();
      await interceptFirstDrain(testRun, run, () => killProcess(run));
      await deleteRecord(testRun);
      await abortWithoutRecord(testRun);
    },
  },
  {
    name: 'record corrupted while a leader is running',
    async run(testRun) {
      const data = testRun.random.pickOne(CORRUPTIONS);
      const run = testRun.startCommand();
      await interceptFirstDrain(testRun, run, async () => {
        await testRun.sandbox.api.patch('ConfigMap', RECORD, { data });
      });
      await expectRecordFailure(run);
      assert.doesNotMatch((await testRun.startProcess(['list']).done).stderr, /TypeError/);
      await deleteRecord(testRun);
      await abortWithoutRecord(testRun);
    },
  },
  {
    name: 'record kept after SIGKILL in a handover, then status and abort with no file',
    async run(testRun) {
      const pod = await killDuringHandover(testRun);
      const { json } = await testRun.startProcess(['status', 'workers']).done;
      const isReported = (blocker: Manifest) =>
        blocker.reason === 'detached-pod' && JSON.stringify(blocker).includes(pod);
      assert.ok(json.blockers.some(isReported), `status has no detached-pod blocker for ${pod}.`);
      await abortWithoutFile(testRun);
      await testRun.expectAborted();
    },
  },
  {
    name: 'record deleted after SIGKILL in a handover, then abort with no file',
    async run(testRun) {
      await killDuringHandover(testRun);
      await deleteRecord(testRun);
      await abortWithoutFile(testRun);
      await abortWithoutRecord(testRun);
    },
  },
];

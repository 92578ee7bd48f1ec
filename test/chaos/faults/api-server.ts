import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { THROTTLED } from '../../../sandbox/api-proxy.ts';
import { getObjectName, isReady } from '../../../sandbox/kinds.ts';
import { waitUntil } from '../../../sandbox/wait-until.ts';
import type { ChaosTestRun, Scenario } from '../test-run.ts';
import { classifyWrite, type Write } from '../writes.ts';
import { blockHandovers } from './handovers.ts';

/** noderoll renews its watches every few seconds, so for a moment there may be none to stall. */
async function stallWatches({ proxy }: ChaosTestRun, ...resources: string[]): Promise<void> {
  await Promise.all(
    resources.map((resource) => waitUntil(() => proxy.stallWatches(resource) > 0, `a watch on ${resource}`)),
  );
}

/** `write` is applied, and noderoll observes it in neither the reply nor a watch. */
function createUnobservedWriteScenario(write: Write): Scenario {
  return {
    name: `a ${write} whose reply is lost behind stalled watches, then abort`,
    async run(testRun) {
      blockHandovers(testRun);
      const proxy = await testRun.addProxy();
      const run = testRun.startCommand();
      const stalled = testRun.interceptWrite(run, 'before', write, () => stallWatches(testRun, 'pods', 'nodes'), 1);
      const dropReply = async () => {
        testRun.startCommand('abort', { proxy });
        await waitUntil(() => proxy.calls.some(({ write, status }) => write && status));
        return 'drop' as const;
      };
      await Promise.all([stalled, testRun.interceptWrite(run, 'after', write, dropReply, 1)]);
      await testRun.expectAborted(testRun.processes[1]);
    },
  };
}

async function failSurvivorDuringWatchStall(testRun: ChaosTestRun): Promise<void> {
  const { sandbox } = testRun;
  const run = testRun.startCommand('run', { settings: { maxParallel: 1 } });
  let evictionTarget = '';
  let survivor;
  let stderrOffset = 0;
  const removeHook = testRun.addHook('before', async (call) => {
    const isFullyReady = sandbox.listPods('db').filter(isReady).length === 2;
    const podOnNode = sandbox.listPods('db').find(({ spec }) => 'name' in call && spec.nodeName === call.name);
    if (classifyWrite(call) !== 'cordon' || !podOnNode || !isFullyReady) return;
    removeHook();
    stderrOffset = run.stderr.length;
    await stallWatches(testRun, 'pods');
    const other = sandbox.listPods('db').find((pod) => pod !== podOnNode)!;
    await sandbox.kubelets.set(other, 'starting');
    [evictionTarget, survivor] = [getObjectName(podOnNode), other];
  });
  await waitUntil(() => survivor, 'a node of the StatefulSet to be cordoned');
  const isEvicted = () => sandbox.audit.findEvents({ type: 'evict', pod: evictionTarget }).length > 0;
  await waitUntil(
    () => isEvicted() || run.stderr.slice(stderrOffset).includes(survivor.metadata.name),
    'the wait to be explained',
  );
  assert.ok(!isEvicted(), `${evictionTarget} was evicted while the only other replica was not Ready.`);
  await sandbox.kubelets.set(survivor, 'ready');
  await testRun.expectDone(run);
}

export const API_FAULTS: Scenario[] = [
  {
    name: 'the API server restarted',
    async run(testRun) {
      const run = testRun.startCommand();
      await testRun.interceptMidRollout(run);
      await testRun.sandbox.controlPlane.restartApiServer();
      await testRun.expectDone(run);
    },
  },
  {
    name: 'the API server throttling from the start',
    async run(testRun) {
      testRun.addHook('before', (call) => ('path' in call && testRun.random.nextBoolean(15) ? THROTTLED : undefined));
      await testRun.expectDone();
    },
  },
  {
    name: 'API replies lost',
    async run(testRun) {
      testRun.addHook('after', (call) => ('path' in call && testRun.random.nextBoolean(12) ? 'drop' : undefined));
      await testRun.expectDone();
    },
  },
  {
    name: 'a write of the record that is applied late',
    async run(testRun) {
      const { api } = testRun.sandbox;
      const run = testRun.startCommand();
      await testRun.interceptMidRollout(run);
      let delayedWrite;
      const captureWrite = (call) => {
        delayedWrite = call;
        return 'drop' as const;
      };
      await testRun.interceptWrite(run, 'before', 'record', captureWrite, 1);
      await testRun.expectDone(run);
      const delayedReply = api.request('PATCH', delayedWrite.path, delayedWrite.body, {
        'content-type': 'application/json-patch+json',
      });
      await assert.rejects(delayedReply, 'A stale write replaced a newer record.');
    },
  },
  {
    name: 'every watch stalled',
    async run(testRun) {
      const run = testRun.startCommand();
      await testRun.interceptMidRollout(run, () => assert.ok(testRun.proxy.stallWatches() > 0));
      await testRun.expectDone(run);
    },
  },
  { name: 'a survivor turns unready while the pod watch is stalled', run: failSurvivorDuringWatchStall },
  createUnobservedWriteScenario('cordon'),
  createUnobservedWriteScenario('detach'),
  {
    name: 'watches expired with 410 repeatedly',
    async run(testRun) {
      let expired = 0;
      testRun.addHook('before', (call) => {
        if (classifyWrite(call) && testRun.random.nextBoolean(12)) expired += testRun.proxy.expireWatches();
      });
      const run = testRun.startCommand();
      await testRun.expectDone(run);
      assert.ok(expired > 0);
      assert.doesNotMatch(run.stderr, /cluster-unreachable/);
    },
  },
  {
    name: 'credentials that expire',
    async run(testRun) {
      const { proxy, sandbox } = testRun;
      const tokenFile = join(sandbox.controlPlane.directory, 'token');
      const writeTokenFile = () => writeFileSync(tokenFile, proxy.token);
      writeTokenFile();
      const KUBECONFIG = sandbox.controlPlane.writeKubeconfig({ server: proxy.server, user: { tokenFile } });
      const run = testRun.startCommand('run', { env: { KUBECONFIG } });
      await testRun.interceptMidRollout(run, () => {
        proxy.token = randomUUID();
        proxy.expireWatches();
      });
      await waitUntil(() => run.stderr.includes('Unauthorized'), 'the 401 to be reported', 30_000);
      writeTokenFile();
      await testRun.expectDone(run);
    },
  },
];

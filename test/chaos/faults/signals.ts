import assert from 'node:assert/strict';
import { waitUntil } from '../../../sandbox/wait-until.ts';
import type { Scenario } from '../test-run.ts';

function createSignalScenario(signal: NodeJS.Signals, recovery: 'rerun' | 'abort'): Scenario {
  return {
    name: `${signal}, then ${recovery}`,
    async run(testRun) {
      const { api, audit } = testRun.sandbox;
      const run = testRun.startCommand();
      await testRun.interceptMidRollout(run, () => run.kill(signal));
      const { status, json } = await run.done;
      assert.deepEqual([status, json.state], [3, 'stopped']);
      const lease = await api.request('GET', '/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/noderoll');
      assert.ok(!lease.spec.holderIdentity, 'The Lease was not released.');
      assert.deepEqual(
        (await audit.findLeakedState()).filter((line) => line.startsWith('pod ')),
        [],
      );
      await (recovery === 'abort' ? testRun.expectAborted() : testRun.expectDone());
    },
  };
}

export const SIGNAL_FAULTS: Scenario[] = [
  createSignalScenario('SIGINT', 'rerun'),
  createSignalScenario('SIGTERM', 'abort'),
  {
    name: 'abort while a leader is running',
    async run(testRun) {
      const proxy = await testRun.addProxy();
      const run = testRun.startCommand();
      await testRun.interceptMidRollout(run, async () => {
        testRun.startCommand('abort', { proxy });
        await waitUntil(() => proxy.calls.some(({ write, status }) => write && status));
      });
      await testRun.expectAborted(testRun.processes[1]);
      assert.equal((await run.done).status, 3);
    },
  },
];

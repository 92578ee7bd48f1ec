import { expect, test } from 'vitest';
import { startApiProxy } from '../../sandbox/api-proxy.ts';
import { createStatefulSet, expectSafe, useSandbox, waitUntil } from '../support/index.ts';
import { createEngine } from './harness.ts';

const openSandbox = useSandbox();

test('an unready pod that turns Ready while its eviction is in flight does not count as an available replica', async () => {
  const spec = { podManagementPolicy: 'Parallel' };
  const sandbox = await openSandbox({
    nodes: 2,
    workloads: [createStatefulSet('db', { on: ['node-1', 'node-2'], spec })],
  });
  const unreadyPod = sandbox.listPods('db')[0]!;
  await sandbox.kubelets.set(unreadyPod, 'starting');
  const proxy = await startApiProxy(sandbox);
  let wasDelayed = false;
  proxy.before = async ({ path }) => {
    if (wasDelayed || !path.endsWith(`${unreadyPod.metadata.name}/eviction`)) return undefined;
    wasDelayed = true;
    await sandbox.kubelets.set(unreadyPod, 'ready');
    await waitUntil(() => sandbox.audit.findEvents({ type: 'evict' }).length > 0, 'the other replica to be evicted');
    return undefined;
  };
  const engine = await createEngine(sandbox, { maxParallel: 2, maxSurge: 2, canary: { nodes: 0 } }, proxy.kubeconfig);
  expect([(await engine.run()).state, wasDelayed]).toEqual(['done', true]);
  await expectSafe(sandbox);
});

import { expect, test } from 'vitest';
import { parseRollout } from '../../index.ts';
import { createDeployment, expectSafe, isReady, type Sandbox, useSandbox, waitUntil } from '../support/index.ts';
import { createEngine, getBlockerReasons } from './harness.ts';

const openSandbox = useSandbox();

const listReadyNodes = (sandbox: Sandbox, workload: string) =>
  sandbox
    .listPods(workload)
    .flatMap((pod) => (isReady(pod) && !pod.metadata.deletionTimestamp ? pod.spec.nodeName : []));

test('canary.soak defaults to 30 s', () => {
  const spec = parseRollout({ name: 'a', nodes: { selector: 'a=b' }, provider: { type: 'aws' } });
  expect(spec.canary.soak).toBe(30_000);
});

test('when pods crash during the soak, each workload still has a ready replica on an old machine', async () => {
  const sandbox = await openSandbox({
    nodes: 1,
    workloads: [createDeployment('lone', { on: ['node-1'] }), createDeployment('pair', { on: ['node-1', 'node-1'] })],
  });
  sandbox.kubelets.onPod = (_pod, { name }) => name !== 'node-1' && { crashAfterMs: 2500 };
  const status = await (await createEngine(sandbox)).run({ canary: { soak: '30s' }, timeouts: { reschedule: '20s' } });
  expect([status.state, getBlockerReasons(status)]).toEqual(['stopped', ['replacement-unready']]);
  expect(listReadyNodes(sandbox, 'lone')).toContain('node-1');
  expect(listReadyNodes(sandbox, 'pair')).toContain('node-1');
  expect(sandbox.audit.findEvents({ type: 'terminate', node: 'node-1' })).toEqual([]);
});

test('the soak counts against no timeout', async () => {
  const sandbox = await openSandbox({
    nodes: 2,
    workloads: [createDeployment('lone', { on: ['node-1'] }), createDeployment('pair', { on: ['node-1', 'node-1'] })],
  });
  const timeouts = { reschedule: '8s', drain: '8s' };
  expect((await (await createEngine(sandbox)).run({ canary: { soak: '9s' }, timeouts })).state).toBe('done');
  await expectSafe(sandbox);
});

test('a moved pod that crashes after the soak stops the rollout, although its workload is available', async () => {
  const sandbox = await openSandbox({ nodes: 2, workloads: [createDeployment('web', { on: ['node-1', 'node-2'] })] });
  const engine = await createEngine(sandbox);
  // Delay the last termination until the crash, so that only the final health check can detect it.
  sandbox.provider.before = async ({ action }) => {
    const pods = sandbox.listPods('web');
    const isMoved = pods.every((pod) => isReady(pod) && pod.spec.nodeName > 'node-2');
    if (action !== 'terminate' || !isMoved) return;
    sandbox.provider.before = undefined;
    await sandbox.kubelets.set(pods[0]!, 'crashing');
    await waitUntil(() => sandbox.listPods('web').some((pod) => !isReady(pod)));
  };
  const status = await engine.run({ timeouts: { reschedule: '8s' } });
  expect([status.state, getBlockerReasons(status)]).toEqual(['stopped', ['replacement-unready']]);
});

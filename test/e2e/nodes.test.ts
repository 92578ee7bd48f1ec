import { expect, test } from 'vitest';
import {
  createDeployment,
  createJob,
  createPod,
  createStatefulSet,
  expectSafe,
  getObjectName,
  isReady,
  type Sandbox,
  startApiProxy,
  useSandbox,
  waitUntil,
} from '../support/index.ts';
import { matchSubstring } from './assertions.ts';
import { createEngine, getBlockerReasons, getNodePhases } from './harness.ts';

const openSandbox = useSandbox();
const OTHER_POOL_NODE = { pool: 'other', taints: [{ key: 'other', effect: 'NoSchedule' }] };

/** Kills the kubelet of `node` and sets Ready to Unknown, without waiting for the node monitor grace period. */
async function makeUnreachable(sandbox: Sandbox, node: string) {
  sandbox.fleet.killKubelet(node);
  const conditions = [
    { type: 'Ready', status: 'Unknown', reason: 'NodeStatusUnknown', message: 'Kubelet stopped posting node status.' },
  ];
  await sandbox.api.request('PATCH', `/api/v1/nodes/${node}/status`, { status: { conditions } });
}

test('an unreachable node’s pods are unavailable: it is terminated once they are Ready elsewhere, or else deferred', async () => {
  const sandbox = await openSandbox({
    nodes: 3,
    nodeRemovalMs: Infinity,
    workloads: [
      createDeployment('web', { on: ['node-1', 'node-2'], startMs: 300 }),
      createStatefulSet('db', { on: ['node-1', 'node-2'], spec: { podManagementPolicy: 'Parallel' } }),
      createDeployment('solo', { on: ['node-1'] }),
      createStatefulSet('lone', { on: ['node-3'] }),
    ],
  });
  await makeUnreachable(sandbox, 'node-1');
  await makeUnreachable(sandbox, 'node-3');
  const status = await (await createEngine(sandbox)).run();
  expect([getNodePhases(status), getBlockerReasons(status)]).toEqual([
    { 'node-1': 'done', 'node-2': 'done', 'node-3': 'set-aside' },
    ['single-replica'],
  ]);
  const { down, lowest } = await sandbox.audit.report();
  expect([down.sort(), lowest['default/web'], lowest['default/db']]).toEqual([['default/lone', 'default/solo'], 1, 1]);
  const [soloUpEvent] = sandbox.audit.findEvents({ type: 'up', workload: 'default/solo' });
  expect(soloUpEvent!.at).toBeLessThan(sandbox.audit.findEvents({ type: 'terminate', node: 'node-1' })[0]!.at);
  expect(await sandbox.api.find('Node', 'node-1')).toBeUndefined();
});

test('a queued and a draining node that are lost are recorded as gone, awaited and replaced', async () => {
  const workloads = [
    createJob('first', { on: ['node-1'] }),
    createJob('second', { on: ['node-2'] }),
    createJob('third', { on: ['node-3'] }),
    createDeployment('web', { on: ['node-1', 'node-2', 'node-3'], startMs: 1000 }),
  ];
  const sandbox = await openSandbox({ nodes: 3, workloads });
  const engine = await createEngine(sandbox);
  const running = engine.run();
  const draining = (await engine.waitForEvent({ reason: 'job-running' })).blocker.node;
  const [queued, last] = ['node-1', 'node-2', 'node-3'].filter((name) => name !== draining) as [string, string];
  await waitUntil(
    () => sandbox.listPods('web').filter((pod) => isReady(pod) && pod.spec.nodeName !== draining).length === 3,
  );
  sandbox.kubelets.onPod = ({ metadata }) => metadata.labels.app !== 'web' && { runMs: 1 };
  sandbox.fleet.simulateMachineLoss(queued);
  sandbox.fleet.simulateMachineLoss(draining);
  await sandbox.kubelets.set(
    sandbox.listPods().find(({ spec }) => spec.nodeName === last && spec.restartPolicy === 'Never')!,
    'exited',
  );
  expect(getNodePhases(await running)).toEqual({ [draining]: 'gone', [queued]: 'gone', [last]: 'done' });
  const { timeline } = await expectSafe(sandbox);
  const earlierEvents = timeline.slice(
    0,
    timeline.findIndex(({ type, node }) => type === 'cordon' && node === last),
  );
  expect(earlierEvents.filter(({ type, workload }) => type === 'ready' && workload === 'default/web')).toHaveLength(2);
  expect(sandbox.fleet.list().map(({ version }) => version)).toEqual(['v2', 'v2', 'v2']);
});

test('a drained node that is uncordoned is drained again, and is deferred after a second uncordon', async () => {
  const sandbox = await openSandbox({ nodes: 1, workloads: [createDeployment('web', { replicas: 2 })] });
  const engine = await createEngine(sandbox);
  const gate = { name: 'never', at: 'beforeReplace', command: ['false'] };
  const running = engine.run({ gates: [gate] });
  const patchNode = (patch: object) => sandbox.api.request('PATCH', '/api/v1/nodes/node-1?fieldManager=meddler', patch);
  await engine.waitForEvent({ reason: 'gate-red' });
  await patchNode({ spec: { unschedulable: null } });
  await sandbox.api.create(
    createPod('late', {
      on: 'node-1',
      metadata: { ownerReferences: sandbox.listPods('web')[0]!.metadata.ownerReferences },
      labels: sandbox.listPods('web')[0]!.metadata.labels,
    }),
  );
  await waitUntil(() => sandbox.audit.findEvents({ type: 'cordon', node: 'node-1' }).length === 2);
  await waitUntil(() => sandbox.listPods().every(({ spec }) => spec.nodeName !== 'node-1'));
  await patchNode({ metadata: { labels: { wanted: 'yes' } }, spec: { unschedulable: null } });
  expect((await running).blockers).toMatchObject([
    { reason: 'uncordoned', node: 'node-1', message: matchSubstring('meddler') },
  ]);
  await expectSafe(sandbox);
  expect(sandbox.fleet.get('node-1').state).toBe('running');
});

test('the pre-termination check finds a pod that the watch has not delivered', async () => {
  const sandbox = await openSandbox({ nodes: 1 });
  const proxy = await startApiProxy(sandbox);
  let isPodCreated = false;
  proxy.after = async ({ resource, body }) => {
    if (resource !== 'nodes' || !body?.spec?.unschedulable || isPodCreated) return undefined;
    isPodCreated = true;
    proxy.stallWatches('pods');
    await sandbox.api.create(createPod('slipped', { on: 'node-1' }));
    return undefined;
  };
  const status = await (await createEngine(sandbox, {}, proxy.kubeconfig)).run();
  expect([getBlockerReasons(status), sandbox.fleet.get('node-1').state]).toEqual([['unmanaged-pod'], 'running']);
});

test('existing cordons, annotations, unready nodes and Pending pods are unchanged, and block nothing', async () => {
  const SCALE_DOWN_KEY = 'cluster-autoscaler.kubernetes.io/scale-down-disabled';
  const sandbox = await openSandbox({
    nodes: [{}, { annotations: { [SCALE_DOWN_KEY]: 'true' } }, OTHER_POOL_NODE],
    workloads: [
      createDeployment('web', { on: ['node-1', 'node-1'] }),
      createJob('batch', { on: ['node-2'] }),
      createDeployment('broken', { podSpec: { nodeSelector: { nowhere: 'true' } } }),
    ],
  });
  await sandbox.kubectl('cordon', 'node-2');
  sandbox.fleet.setReady('node-3', false);
  const engine = await createEngine(sandbox);
  const running = engine.run();
  await engine.waitForEvent({ reason: 'job-running' });
  await waitUntil(() => engine.findEvents({ type: 'machine-verified' }).length === 2);
  expect((await sandbox.api.get('Node', 'node-5')).metadata.annotations).toHaveProperty([SCALE_DOWN_KEY], 'true');
  expect((await sandbox.api.get('Node', 'node-2')).spec.taints).toContainEqual({
    key: expect.stringMatching(/^status-taint\.cluster-autoscaler\.kubernetes\.io\/noderoll/),
    value: 'workers',
    effect: 'PreferNoSchedule',
  });
  await engine.sendCommand({ type: 'abort' });
  expect(getNodePhases(await running)).toEqual({ 'node-1': 'done', 'node-2': 'released' });
  const nodes = await sandbox.api.list('Node');
  expect(nodes.filter(({ spec }) => spec.unschedulable).map(getObjectName)).toEqual(['node-2']);
  expect(nodes.filter(({ metadata }) => metadata.annotations?.[SCALE_DOWN_KEY]).map(getObjectName)).toEqual(['node-2']);
  expect(JSON.stringify(nodes.map(({ metadata, spec }) => [metadata.annotations, spec]))).not.toContain('noderoll');
});

test('a node that an autoscaler is removing never counts as capacity', async () => {
  const taintedNode = { pool: 'other', taints: [{ key: 'karpenter.sh/disrupted', effect: 'PreferNoSchedule' }] };
  const sandbox = await openSandbox({
    nodes: [{}, taintedNode],
    workloads: [createDeployment('solo', { on: ['node-1'] })],
  });
  const status = await (await createEngine(sandbox)).run({ maxSurge: 0, maxUnavailable: 1 });
  expect([getBlockerReasons(status), (await expectSafe(sandbox)).moves]).toEqual([['no-room'], 0]);
});

test('the node that noderoll or its Redis runs on is drained last', async () => {
  const redis = createDeployment('redis', { on: ['node-1'], labels: { 'app.kubernetes.io/part-of': 'noderoll' } });
  const sandbox = await openSandbox({
    nodes: 3,
    workloads: [redis, createDeployment('web', { on: ['node-2', 'node-2', 'node-3', 'node-3'] })],
  });
  expect((await (await createEngine(sandbox)).run({ maxParallel: 3 })).state).toBe('done');
  await expectSafe(sandbox);
  expect(sandbox.audit.findEvents({ type: 'cordon' }).at(-1)!.node).toBe('node-1');
});

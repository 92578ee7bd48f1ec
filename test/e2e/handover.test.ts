import { expect, test } from 'vitest';
import {
  createDeployment,
  createNamespace,
  createPdb,
  createReplicaSet,
  createService,
  createStatefulSet,
  createVolume,
  expectSafe,
  isReady,
  startAdmissionWebhook,
  useSandbox,
  waitUntil,
} from '../support/index.ts';
import { expectDeferred, isFailing, matchSubstring } from './assertions.ts';
import { createEngine, getBlockerReasons, interceptFirstMove } from './harness.ts';

const openSandbox = useSandbox();

test('handover causes no downtime under an HPA, a loop that reverts the spec, or a PDB that allows no disruption', async () => {
  const target = { apiVersion: 'apps/v1', kind: 'Deployment', name: 'scaled' };
  const hpa = {
    kind: 'HorizontalPodAutoscaler',
    metadata: { name: 'scaled' },
    spec: { scaleTargetRef: target, minReplicas: 1, maxReplicas: 1 },
  };
  const sandbox = await openSandbox({
    nodes: 2,
    podStartMs: 400,
    workloads: [
      createDeployment('scaled'),
      hpa,
      createDeployment('synced'),
      createDeployment('tight', { on: ['node-1', 'node-1'] }),
      createPdb('tight', { minAvailable: 2 }),
    ],
  });
  const { spec } = await sandbox.api.get('Deployment', 'synced');
  const revertTimer = setInterval(() => sandbox.api.patch('Deployment', 'synced', { spec }).catch(() => {}), 200);
  sandbox.onStop(() => clearInterval(revertTimer));
  expect((await (await createEngine(sandbox)).run()).state).toBe('done');
  expect(await expectSafe(sandbox)).toMatchObject({
    lowest: { 'default/scaled': 1, 'default/synced': 1, 'default/tight': 2 },
    moves: 4,
  });
});

test('a pod ineligible for handover defers its node, and allow.downtime evicts it once capacity is Ready', async () => {
  const quota = {
    kind: 'ResourceQuota',
    metadata: { namespace: 'capped', name: 'one' },
    spec: { hard: { pods: '1' } },
  };
  const sandbox = await openSandbox({
    nodes: 8,
    workloads: [
      createNamespace('capped'),
      createDeployment('capped/app', { on: ['node-1'] }),
      createDeployment('hashed', { on: ['node-2'] }),
      createDeployment('recreated', { on: ['node-3'], spec: { strategy: { type: 'Recreate' } } }),
      createVolume('data'),
      createDeployment('writer', { on: ['node-4'], claim: 'data' }),
      createStatefulSet('lone', { on: ['node-5'] }),
      createReplicaSet('bare', { on: ['node-6'] }),
      createDeployment('ruled', { on: ['node-7'] }),
    ],
  });
  await sandbox.apply(quota, createService('hashed', { selector: sandbox.listPods('hashed')[0]!.metadata.labels }));
  await waitUntil(async () => (await sandbox.api.get('ResourceQuota', 'capped/one')).status.used?.pods === '1');
  const engine = await createEngine(sandbox, { workloads: [{ selector: 'app=ruled', handover: false }] });
  const matchSingleReplica = (text: string) => ({
    reason: 'single-replica',
    message: matchSubstring(text),
    fix: matchSubstring('allow.downtime'),
  });
  await expectDeferred(sandbox, engine, {
    'node-1': { reason: 'handover-quota', workload: 'capped/app', message: matchSubstring('capped/one') },
    'node-2': { reason: 'handover-selector', message: matchSubstring('Service default/hashed') },
    'node-3': matchSingleReplica('update strategy'),
    'node-4': matchSingleReplica('claim data'),
    'node-5': matchSingleReplica('StatefulSet'),
    'node-6': matchSingleReplica('ReplicaSet'),
    'node-7': matchSingleReplica('a rule'),
  });

  const partialStatus = await engine.run({ allow: { downtime: ['default/lone'] } });
  const { down, timeline } = await sandbox.audit.report();
  expect([partialStatus.progress.done, down]).toEqual([2, ['default/lone']]);
  const nodeReadyEvents = timeline
    .slice(
      0,
      timeline.findIndex(({ type }) => type === 'down'),
    )
    .filter(({ type }) => type === 'node-ready');
  expect(nodeReadyEvents).toHaveLength(2);
  expect((await engine.run({ allow: { downtime: true }, maxParallel: 3 })).state).toBe('done');
  expect(await sandbox.audit.findLeakedState()).toEqual([]);
});

test('a replacement pod that the API server would reject defers the node, with the server’s message', async () => {
  const sandbox = await openSandbox({ nodes: 1, workloads: [createDeployment('solo')] });
  await startAdmissionWebhook(sandbox, {
    resource: 'pods',
    deny: () => ({ message: 'This image is no longer allowed.' }),
  });
  const { blockers } = await (await createEngine(sandbox)).run();
  expect(blockers).toMatchObject([{ reason: 'handover-refused', serverMessage: matchSubstring('no longer allowed') }]);
  await expectSafe(sandbox);
  expect(sandbox.audit.findEvents({ type: 'detach' })).toEqual([]);
});

test('updating, scaling to zero or deleting a Deployment during a handover leaks no pod and causes no downtime', async () => {
  const names = ['updated', 'zeroed', 'deleted'];
  const sandbox = await openSandbox({ nodes: 1, workloads: names.map((name) => createDeployment(name)) });
  sandbox.kubelets.onPod = (pod) => !pod.metadata.labels.next && { startMs: Infinity };
  const engine = await createEngine(sandbox);
  const running = engine.run();
  await waitUntil(() => sandbox.audit.findEvents({ type: 'detach' }).length === 3);
  await sandbox.api.patch('Deployment', 'updated', { spec: { template: { metadata: { labels: { next: 'yes' } } } } });
  await sandbox.api.patch('Deployment', 'zeroed', { spec: { replicas: 0 } });
  await sandbox.api.delete('Deployment', 'deleted');
  expect((await running).state).toBe('done');
  await waitUntil(() => sandbox.listPods().length === 1);
  expect(sandbox.listPods()[0]!.metadata.labels).toMatchObject({ app: 'updated', next: 'yes' });
  await expectSafe(sandbox);
  expect(listEvictedWorkloads(engine)).toEqual(['default/updated']);
});

const listEvictedWorkloads = (engine: { findEvents(fields: object): any[] }) =>
  engine.findEvents({ type: 'pod-evicted' }).map(({ workload }) => workload);

test('a handover whose replacement never becomes Ready is reverted, even while paused', async () => {
  const sandbox = await openSandbox({ nodes: 1, workloads: [createDeployment('solo'), createService('solo')] });
  const [{ metadata }] = sandbox.listPods('solo') as [any];
  sandbox.kubelets.onPod = () => ({ crashAfterMs: 0 });
  let isPaused = false;
  const engine = await createEngine(sandbox, {}, await interceptFirstMove(sandbox, () => isPaused));
  const running = engine.run({ timeouts: { reschedule: '3s' } });
  await waitUntil(() => isFailing(sandbox, 'solo'));
  await engine.sendCommand({ type: 'pause' });
  isPaused = await waitUntil(async () => (await engine.readStatus()).state === 'paused');
  await engine.waitForEvent({ type: 'handover-undone' });
  const status = await running;
  expect([status.state, getBlockerReasons(status)]).toEqual(['stopped', ['replacement-unready']]);
  await waitUntil(() => sandbox.listPods('solo').length === 1);
  expect(sandbox.listPods('solo')[0]!.metadata).toMatchObject({
    uid: metadata.uid,
    labels: metadata.labels,
    ownerReferences: [{ kind: 'ReplicaSet' }],
  });
  expect((await expectSafe(sandbox)).terminations).toBeLessThanOrEqual(1);
  expect(sandbox.fleet.get('node-1').state).toBe('running');
});

test('a Deployment that already has an unready replica loses no further replica', async () => {
  const sandbox = await openSandbox({
    nodes: 2,
    workloads: [createDeployment('web', { on: ['node-1', 'node-1', 'node-2'] })],
  });

  const crashingPod = sandbox.listPods('web').find(({ spec }) => spec.nodeName === 'node-2')!;
  await sandbox.kubelets.set(crashingPod, 'crashing');
  await waitUntil(() => sandbox.listPods('web').filter(isReady).length === 2);
  expect((await (await createEngine(sandbox)).run()).state).toBe('done');
  expect((await expectSafe(sandbox)).lowest['default/web']).toBe(2);
});

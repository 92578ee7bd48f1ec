import { expect, test } from 'vitest';
import {
  createDaemonSet,
  createDeployment,
  createPdb,
  createPod,
  createReplicaSet,
  createStatefulSet,
  createVolume,
  expectSafe,
  getObjectName,
  isReady,
  type Manifest,
  useSandbox,
  waitUntil,
} from '../support/index.ts';

const openSandbox = useSandbox();

test('kubectl drain takes down a workload whose replicas share a node, and the auditor reports it', async () => {
  const sandbox = await openSandbox({
    nodes: 2,
    workloads: [
      createDaemonSet('agent'),
      createReplicaSet('together', { on: ['node-1', 'node-1'] }),
      createDeployment('spread', { on: ['node-1', 'node-2'] }),
      createPdb('spread', { minAvailable: 1 }),
    ],
  });
  // No replacement may be Ready before a slow kubectl has sent its last eviction.
  sandbox.kubelets.onPod = () => ({ startMs: Infinity });
  await sandbox.kubectl('drain', 'node-1', '--ignore-daemonsets');
  const isReplacement = ({ spec, status }: Manifest) => spec.nodeName === 'node-2' && status.phase === 'Running';
  await sandbox.kubelets.set(await waitUntil(() => sandbox.listPods('together').find(isReplacement)), 'ready');
  await waitUntil(() => sandbox.audit.findEvents({ type: 'up', workload: 'default/together' }).length);

  const report = await sandbox.audit.report();
  expect(report).toMatchObject({ down: ['default/together'], moves: 3, movesPerPod: 0.75, maxCordonedCount: 1 });
  expect(report.lowest).toEqual({ 'default/together': 0, 'default/spread': 1 });
  const [down, up] = report.timeline.filter(({ type }) => type === 'down' || type === 'up');
  expect(report.outageSeconds).toBeGreaterThan(0);
  expect(report.outageSeconds).toBeCloseTo((up!.at - down!.at) / 1000, 0);
  expect(sandbox.audit.findEvents({ type: 'evict', node: 'node-1' })).toHaveLength(3);
  expect(await sandbox.audit.findLeakedState()).toEqual(['node node-1: cordoned']);
});

test('a pod in handover still counts for its Deployment, and is leaked state until it is deleted', async () => {
  const sandbox = await openSandbox({ nodes: 1, workloads: [createDeployment('solo')] });
  const oldPod = sandbox.listPods('solo')[0]!;
  const { uid } = (await sandbox.api.get('Deployment', 'solo')).metadata;
  const ownerReferences = [{ apiVersion: 'apps/v1', kind: 'Deployment', name: 'solo', uid }];
  await sandbox.api.patch('Pod', getObjectName(oldPod), {
    metadata: { labels: { 'pod-template-hash': null }, ownerReferences },
  });
  await waitUntil(() => sandbox.listPods('solo').filter(isReady).length === 2);
  expect(await sandbox.audit.findLeakedState()).toEqual([`pod ${getObjectName(oldPod)}: detached`]);

  await sandbox.api.delete('Pod', getObjectName(oldPod));
  expect((await expectSafe(sandbox)).lowest).toEqual({ 'default/solo': 1 });
});

test('the auditor reports a machine terminated with a pod, a duplicate launch and a leaked label', async () => {
  const sandbox = await openSandbox({
    nodes: 2,
    workloads: [createDaemonSet('agent'), createPod('bare', { on: 'node-1' })],
  });
  for (const key of ['a', 'b', 'c', 'c']) sandbox.fleet.launch({ key });
  sandbox.fleet.terminate('node-1');
  await sandbox.api.patch('Node', 'node-2', { metadata: { labels: { 'noderoll.dev/mark': 'x' } } });

  expect(await sandbox.audit.report()).toMatchObject({
    down: ['default/bare'],
    terminatedWithPods: ['node-1: default/bare'],
    launches: 3,
    doubleLaunches: 1,
    peakExtraMachines: 3,
  });
  expect(await sandbox.audit.findLeakedState()).toEqual([
    'node node-2: noderoll.dev/mark',
    'machine node-4: surge',
    'machine node-5: surge',
  ]);
});

test('a ReadWriteOnce volume detaches from one node before its pod starts on another', async () => {
  const sandbox = await openSandbox({
    nodes: 2,
    detachMs: 500,
    workloads: [createVolume('data'), createStatefulSet('db', { claim: 'data', on: ['node-1'] })],
  });
  const listAttachedNodes = async () => (await sandbox.api.list('VolumeAttachment')).map(({ spec }) => spec.nodeName);
  expect(await listAttachedNodes()).toEqual(['node-1']);
  await sandbox.kubectl('drain', 'node-1');
  await waitUntil(() => sandbox.audit.findEvents({ type: 'up' }).length);
  expect(await listAttachedNodes()).toEqual(['node-2']);
  expect((await sandbox.audit.report()).outageSeconds).toBeGreaterThan(0.5);
});

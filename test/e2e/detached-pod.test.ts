import { expect, test } from 'vitest';
import {
  createDaemonSet,
  createDeployment,
  createPdb,
  createReplicaSet,
  createService,
  expectSafe,
  getObjectName,
  isReady,
  type Manifest,
  type Sandbox,
  useSandbox,
  waitUntil,
} from '../support/index.ts';
import { isFailing, matchSubstring } from './assertions.ts';
import { createEngine } from './harness.ts';

const openSandbox = useSandbox();
const ANNOTATION = 'noderoll.io/handover';

const getUnreadyPods = (sandbox: Sandbox) =>
  sandbox.listPods().filter((pod) => pod.status.containerStatuses && !isReady(pod));
const getUids = (pods: Manifest[]) => pods.map(({ metadata }) => metadata.uid);

/** Starts a rollout whose replacement pods stay unready, and resolves once every pod has its replacement. */
async function startHandovers(sandbox: Sandbox) {
  const oldPods = new Map(sandbox.listPods().map((pod) => [pod.metadata.labels.app as string, pod]));
  sandbox.kubelets.onPod = () => ({ startMs: Infinity });
  const engine = await createEngine(sandbox);
  const running = engine.run();
  await waitUntil(() => getUnreadyPods(sandbox).length === oldPods.size);
  return { engine, running, getOldPod: (app: string) => oldPods.get(app)! };
}

async function makeReplacementsReady(sandbox: Sandbox) {
  sandbox.kubelets.onPod = () => ({});
  for (const pod of getUnreadyPods(sandbox)) await sandbox.kubelets.set(pod, 'ready');
}

test('no controller whose selector matches a detached pod adopts it', async () => {
  const labels = { tier: 'shared' };
  const spec = { selector: { matchLabels: labels } };
  const template = createReplicaSet('legacy', { labels }).spec.template;
  const sandbox = await openSandbox({
    nodes: 1,
    podStartMs: 1000,
    workloads: [createDeployment('solo', { labels }), createPdb('solo', { minAvailable: 1 })],
  });
  for (const controller of [
    createDaemonSet('agent', { labels, spec, podSpec: { nodeSelector: { absent: 'true' } } }),
    createReplicaSet('bare', { labels, spec, replicas: 0 }),
    { kind: 'ReplicationController', metadata: { name: 'legacy' }, spec: { replicas: 0, selector: labels, template } },
  ])
    await sandbox.api.create(controller);
  const engine = await createEngine(sandbox);
  expect((await engine.run()).state).toBe('done');
  expect((await expectSafe(sandbox)).lowest['default/solo']).toBe(1);
  expect(engine.findEvents({ type: 'pod-evicted' })).toHaveLength(1);
});

test('every form of PDB counts the Deployment of a detached pod once, and allows its eviction', async () => {
  const pdbSpecs = {
    count: { minAvailable: 1 },
    percent: { minAvailable: '50%' },
    missing: { maxUnavailable: 1 },
    fraction: { maxUnavailable: '10%' },
  };
  const workloads = Object.entries(pdbSpecs).flatMap(([name, spec]) => [createDeployment(name), createPdb(name, spec)]);
  const sandbox = await openSandbox({ nodes: 1, workloads });
  const { running } = await startHandovers(sandbox);
  const getPdbStatus = async (name: string) => (await sandbox.api.get('PodDisruptionBudget', name)).status;
  await waitUntil(async () => (await getPdbStatus('count')).expectedPods === 2);
  for (const name of ['percent', 'missing', 'fraction']) {
    const status = await getPdbStatus(name);
    expect(status).toMatchObject({ expectedPods: 1, currentHealthy: 1 });
    expect(status.conditions[0].reason).not.toBe('SyncFailed');
  }
  await makeReplacementsReady(sandbox);
  expect((await running).state).toBe('done');
  await expectSafe(sandbox);
});

test('a handover finishes after its Deployment is paused or scaled up, or its pod is edited or deleted', async () => {
  const names = ['paused', 'scaled', 'relabelled', 'unannotated', 'corrupted', 'deleted'];
  const sandbox = await openSandbox({ nodes: 1, workloads: names.map((name) => createDeployment(name)) });
  const { running, getOldPod } = await startHandovers(sandbox);
  const patchPod = (app: string, metadata: Manifest) =>
    sandbox.api.patch('Pod', getObjectName(getOldPod(app)), { metadata });
  await sandbox.api.patch('Deployment', 'paused', { spec: { paused: true } });
  await patchPod('relabelled', { labels: getOldPod('relabelled').metadata.labels });
  await patchPod('unannotated', { annotations: { [ANNOTATION]: null } });
  await patchPod('corrupted', { annotations: { [ANNOTATION]: '{"version":1' } });
  await sandbox.api.delete('Pod', getObjectName(getOldPod('deleted')));
  await makeReplacementsReady(sandbox);
  await sandbox.api.patch('Deployment', 'scaled', { spec: { replicas: 2 } });
  expect((await running).state).toBe('done');
  expect((await sandbox.audit.report()).down.filter((name) => name !== 'default/deleted')).toEqual([]);
  expect(await sandbox.audit.findLeakedState()).toEqual([]);
  await waitUntil(() => sandbox.listPods().length === names.length + 1);
});

test('an abort keeps the old pod when its ReplicaSet was recreated, or its replacement is only just Ready', async () => {
  const annotations = { 'controller.kubernetes.io/pod-deletion-cost': '-5' };
  const sandbox = await openSandbox({
    nodes: 1,
    workloads: [createDeployment('recreated'), createDeployment('warming')],
  });
  await sandbox.api.patch('Pod', getObjectName(sandbox.listPods('warming')[0]!), { metadata: { annotations } });
  const { engine, running, getOldPod } = await startHandovers(sandbox);
  await sandbox.api.patch('Deployment', 'warming', { spec: { minReadySeconds: 300 } });
  await sandbox.kubelets.set(sandbox.listPods('warming').find((pod) => !isReady(pod))!, 'ready');
  const [owner] = getOldPod('recreated').metadata.ownerReferences;
  await sandbox.api.delete('ReplicaSet', owner.name);
  const isOwnedByNewReplicaSet = ({ metadata }: Manifest) =>
    metadata.ownerReferences.some(({ kind, uid }: Manifest) => kind === 'ReplicaSet' && uid !== owner.uid);
  await waitUntil(() => sandbox.listPods('recreated').some(isOwnedByNewReplicaSet));
  await engine.sendCommand({ type: 'abort' });
  expect((await running).state).toBe('aborted');
  await waitUntil(() => sandbox.listPods().length === 2);
  expect(getUids(sandbox.listPods()).sort()).toEqual(getUids([getOldPod('recreated'), getOldPod('warming')]).sort());
  await expectSafe(sandbox);
});

test('an abort after an update to an unpullable image ends immediately, and reports the detached pod', async () => {
  const spec = { strategy: { rollingUpdate: { maxUnavailable: 1, maxSurge: 1 } } };
  const sandbox = await openSandbox({
    nodes: 1,
    workloads: [createDeployment('solo', { spec }), createService('solo')],
  });
  const { engine, running, getOldPod } = await startHandovers(sandbox);
  const oldPod = getOldPod('solo');
  sandbox.kubelets.onPod = () => ({ imagePullError: 'manifest unknown' });
  const containers = [{ name: 'main', image: 'registry.example/solo:missing' }];
  await sandbox.api.patch('Deployment', 'solo', { spec: { template: { spec: { containers } } } });
  const [owner] = oldPod.metadata.ownerReferences;
  await waitUntil(async () => (await sandbox.api.get('ReplicaSet', owner.name)).spec.replicas === 0);
  await waitUntil(() => isFailing(sandbox, 'solo') && sandbox.listPods('solo').length === 2);
  await engine.sendCommand({ type: 'abort' });
  await waitUntil(async () => (await engine.readStatus()).state === 'aborted');
  await running;
  expect(engine.findEvents({ type: 'blocked', reason: 'detached-pod' }).at(-1).blocker).toMatchObject({
    pod: `default/${oldPod.metadata.name}`,
    message: matchSubstring('scaled to 0'),
  });
  expect(getUids(sandbox.listPods('solo').filter(isReady))).toEqual(getUids([oldPod]));
  expect((await sandbox.audit.report()).down).toEqual([]);
});

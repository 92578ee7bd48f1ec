import { expect, test } from 'vitest';
import {
  createDaemonSet,
  createDeployment,
  createPdb,
  createService,
  createStatefulSet,
  createVolume,
  expectSafe,
  type Manifest,
  type Sandbox,
  startApiProxy,
  useSandbox,
} from '../support/index.ts';
import { expectDeferred, matchSubstring } from './assertions.ts';
import { createEngine, getBlockerReasons, getNodePhases, interceptFirstMove } from './harness.ts';

const openSandbox = useSandbox();
const NO_SURGE = { maxSurge: 0, maxUnavailable: 1 };

function createSpreadDeployment(podsPerNode: number) {
  const constraint = {
    maxSkew: 1,
    topologyKey: 'kubernetes.io/hostname',
    whenUnsatisfiable: 'DoNotSchedule',
    labelSelector: { matchLabels: { app: 'web' } },
  };
  const on = ['node-1', 'node-2', 'node-3'].flatMap((node) => Array(podsPerNode).fill(node));
  return createDeployment('web', { on, podSpec: { topologySpreadConstraints: [constraint] } });
}

const getFirstEventTime = (sandbox: Sandbox, fields: Manifest) => sandbox.audit.findEvents(fields)[0]!.at;

test.each([
  ['a new node is launched first', {}, 3],
  ['with no surge, each node is replaced before its pod is awaited', NO_SURGE, 2],
])('three replicas with anti-affinity on three nodes: %s', async (_name, settings, minReadyMachines) => {
  const sandbox = await openSandbox({ nodes: 3, workloads: [createStatefulSet('db', { replicas: 3, apart: true })] });
  expect((await (await createEngine(sandbox)).run(settings)).state).toBe('done');
  expect(await expectSafe(sandbox)).toMatchObject({ lowest: { 'default/db': 2 }, moves: 3, minReadyMachines });
});

test('hard hostname spread, 2/2/2, maxSurge 1: the drained node is removed, and then its pod is awaited', async () => {
  const sandbox = await openSandbox({ nodes: 3, workloads: [createSpreadDeployment(2)] });
  expect((await (await createEngine(sandbox)).run({ maxSurge: 1 })).state).toBe('done');
  expect(await expectSafe(sandbox)).toMatchObject({
    lowest: { 'default/web': 5 },
    peakExtraMachines: 1,
    minReadyMachines: 3,
  });
});

test('hard hostname spread, 4/4/4, with a PDB: deferred with maxSurge 1, and proceeds with maxSurge 2', async () => {
  const sandbox = await openSandbox({
    nodes: 3,
    workloads: [createSpreadDeployment(4), createPdb('web', { maxUnavailable: 1 })],
  });
  const engine = await createEngine(sandbox);
  const status = await engine.run({ maxSurge: 1 });
  expect([status.state, getBlockerReasons(status), status.progress.done]).toEqual(['stopped', ['no-room'], 0]);
  expect(status.blockers[0]!.message).toMatch(/spread|skew/);
  await expectSafe(sandbox);

  await sandbox.audit.begin();
  expect((await engine.run({ maxSurge: 2 })).progress.done).toBeGreaterThanOrEqual(1);
  const report = await expectSafe(sandbox);
  expect([report.lowest['default/web'], report.peakExtraMachines]).toEqual([11, 2]);
});

test('a zonal volume has capacity in its zone before the eviction, and only its detachment is awaited', async () => {
  const claims = [createVolume('data', { zone: 'b' }), createVolume('shared', { accessMode: 'ReadWriteMany' })];
  const sandbox = await openSandbox({
    nodes: [{ zone: 'a' }, { zone: 'b' }],
    detachMs: 1500,
    workloads: [
      ...claims,
      createDeployment('db', { claim: 'data', replicas: 1, startMs: 0 }),
      createDaemonSet('agent', { claim: 'shared' }),
      createDeployment('web', { on: ['node-1', 'node-1'] }),
    ],
  });
  sandbox.fleet.onLaunch = (machine) => void Object.assign(machine, machine.zone === 'b' && { bootMs: 2500 });
  expect((await (await createEngine(sandbox)).run({ maxSurge: 2, allow: { downtime: ['default/db'] } })).state).toBe(
    'done',
  );
  const newNode = sandbox.fleet.list().find(({ zone }) => zone === 'b')!.name;
  const evictedAt = getFirstEventTime(sandbox, { type: 'evict', workload: 'default/db' });
  expect(getFirstEventTime(sandbox, { type: 'node-ready', node: newNode })).toBeLessThan(evictedAt);
  expect(getFirstEventTime(sandbox, { type: 'terminate', node: 'node-2' }) - evictedAt).toBeGreaterThanOrEqual(1500);
  expect((await sandbox.audit.report()).down).toEqual(['default/db']);
});

test('local data defers its node unless allow.localVolumes lists it, and no claim is deleted', async () => {
  const createHostMount = (readOnly: boolean) => ({
    podSpec: { volumes: [{ name: 'host', hostPath: { path: '/var/data' } }] },
    container: { volumeMounts: [{ name: 'host', mountPath: '/data', readOnly }] },
  });
  const sandbox = await openSandbox({
    nodes: 4,
    workloads: [
      createVolume('mounted', { node: 'node-1' }),
      createDeployment('db', { on: ['node-1', 'node-1'], claim: 'mounted' }),
      createVolume('idle', { node: 'node-2' }),
      createDeployment('writer', { on: ['node-3', 'node-3'], ...createHostMount(false) }),
      createDeployment('reader', { on: ['node-4', 'node-4'], ...createHostMount(true) }),
      createDaemonSet('agent', createHostMount(false)),
    ],
  });
  const engine = await createEngine(sandbox);
  const matchLocalVolume = (text: string) => ({
    reason: 'local-volume',
    message: matchSubstring(text),
    fix: matchSubstring('allow.localVolumes'),
  });
  await expectDeferred(sandbox, engine, {
    'node-1': matchLocalVolume('default/mounted'),
    'node-2': matchLocalVolume('default/idle'),
    'node-3': matchLocalVolume('/var/data'),
  });
  const status = await engine.run({ allow: { localVolumes: ['default/idle', 'default/writer'] } });
  expect(getNodePhases(status)).toEqual({
    'node-1': 'set-aside',
    'node-2': 'done',
    'node-3': 'done',
    'node-4': 'done',
  });
  await expectSafe(sandbox);
  expect(await sandbox.api.list('PersistentVolumeClaim')).toHaveLength(2);
});

test('old nodes are deferred when new nodes are too small, tainted or lack a label that their pods require', async () => {
  const sandbox = await openSandbox({
    nodes: [{}, { labels: { disk: 'ssd' } }, { labels: { disk: 'ssd' } }, {}, {}],
    workloads: [
      createDeployment('large', {
        on: ['node-1'],
        cpu: '3',
        podSpec: { tolerations: [{ key: 'team', operator: 'Exists' }] },
      }),
      createDeployment('choosy', {
        on: ['node-2', 'node-3'],
        podSpec: { nodeSelector: { disk: 'ssd' }, tolerations: [{ key: 'team', operator: 'Exists' }] },
      }),
      createDeployment('plain', { on: ['node-4', 'node-4'] }),
      createDeployment('fine', {
        on: ['node-5', 'node-5'],
        podSpec: { tolerations: [{ key: 'team', operator: 'Exists' }] },
      }),
    ],
  });
  sandbox.fleet.onLaunch = (machine) =>
    void Object.assign(machine, { allocatable: { cpu: '2' }, taints: [{ key: 'team', effect: 'NoSchedule' }] });
  const status = await (await createEngine(sandbox)).run();
  const messagesByNode = Object.fromEntries(status.blockers.map(({ node, message }) => [node, message]));
  expect(messagesByNode).toEqual({
    'node-1': matchSubstring('cpu'),
    'node-2': matchSubstring('disk'),
    'node-3': matchSubstring('disk'),
    'node-4': matchSubstring('team'),
  });
  expect([getBlockerReasons(status), getNodePhases(status)['node-5']]).toEqual([['no-room'], 'done']);
  expect((await expectSafe(sandbox)).moves).toBe(2);
});

test('with no surge, pods that have no capacity elsewhere defer their node, as the plan predicts', async () => {
  const ports = { ports: [{ containerPort: 80, hostPort: 80 }] };
  const sandbox = await openSandbox({
    nodes: 2,
    workloads: [
      createDeployment('edge', { replicas: 2, container: ports }),
      createDeployment('full', { on: ['node-1'], cpu: '3' }),
      createDeployment('fuller', { on: ['node-2'], cpu: '3' }),
    ],
  });
  await expectDeferred(
    sandbox,
    await createEngine(sandbox),
    { 'node-1': { reason: 'no-room' }, 'node-2': { reason: 'no-room' } },
    NO_SURGE,
  );
  expect(sandbox.fleet.history).toHaveLength(2);
});

test('an unschedulable replacement is reported with the scheduler’s message', async () => {
  const sandbox = await openSandbox({
    nodes: 1,
    workloads: [createStatefulSet('db', { replicas: 2, spec: { updateStrategy: { type: 'OnDelete' } } })],
  });
  await sandbox.api.patch('StatefulSet', 'db', { spec: { template: { spec: { nodeSelector: { nowhere: 'true' } } } } });
  const kubeconfig = await interceptFirstMove(sandbox, () =>
    JSON.stringify(sandbox.listPods()).includes('Unschedulable'),
  );
  const status = await (await createEngine(sandbox, {}, kubeconfig)).run({ timeouts: { reschedule: '3s' } });
  expect(status.blockers).toMatchObject([
    { reason: 'unschedulable', serverMessage: matchSubstring('nodes are available') },
  ]);
  expect((await expectSafe(sandbox)).lowest['default/db']).toBe(1);
});

test('settle delays the next eviction until the previous replacement has been Ready for that duration', async () => {
  const sandbox = await openSandbox({
    nodes: 2,
    podStartMs: 0,
    workloads: [
      createStatefulSet('db', { on: ['node-1', 'node-2', 'node-2'] }),
      createPdb('db', { maxUnavailable: 2 }),
    ],
  });
  expect(
    (
      await (
        await createEngine(sandbox)
      ).run({ maxParallel: 2, canary: { nodes: 0 }, workloads: [{ selector: 'app=db', settle: '1s' }] })
    ).state,
  ).toBe('done');
  await expectSafe(sandbox);
  // With `podStartMs: 0`, pods are Ready when scheduled. The `ready` event lags by the kubelet's status write.
  const [scheduledEvents, evictions] = [
    sandbox.audit.findEvents({ type: 'scheduled' }),
    sandbox.audit.findEvents({ type: 'evict' }),
  ];
  expect(evictions).toHaveLength(3);
  for (const index of [0, 1]) expect(evictions[index + 1]!.at - scheduledEvents[index]!.at).toBeGreaterThanOrEqual(950);
});

test('a node is excluded from load balancers, and loadBalancerDelay applies only if a LoadBalancer Service exists', async () => {
  const sandbox = await openSandbox({
    nodes: 1,
    workloads: [createDeployment('web', { replicas: 2 }), createService('web', { type: 'LoadBalancer' })],
  });
  const proxy = await startApiProxy(sandbox);
  let excludedAt = Infinity;
  proxy.after = async ({ write, name }) => {
    if (!write || name !== 'node-1') return;
    const labels = (await sandbox.api.find('Node', name))?.metadata.labels ?? {};
    if ('node.kubernetes.io/exclude-from-external-load-balancers' in labels)
      excludedAt = Math.min(excludedAt, Date.now());
  };
  const engine = await createEngine(sandbox, {}, proxy.kubeconfig);
  expect((await engine.run({ drain: { loadBalancerDelay: '2s' } })).state).toBe('done');
  expect(engine.findEvents({ type: 'waiting', reason: 'load-balancer' })).not.toEqual([]);
  expect(Date.parse(engine.findEvents({ type: 'machine-terminated' })[0].at) - excludedAt).toBeGreaterThanOrEqual(2000);

  await sandbox.api.delete('Service', 'web');
  sandbox.fleet.target = 'v3';
  expect((await engine.run({ drain: { loadBalancerDelay: '1h' } })).progress.done).toBe(1);
});

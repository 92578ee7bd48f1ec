import { expect, test } from 'vitest';
import { listRolloutOutages } from '../../sandbox/audit/report.ts';
import { getObjectPath } from '../../sandbox/kinds.ts';
import {
  createDaemonSet,
  createDeployment,
  createPdb,
  createService,
  createStatefulSet,
  expectSafe,
  getObjectName,
  type Manifest,
  type Sandbox,
  useSandbox,
  waitUntil,
} from '../support/index.ts';

const openSandbox = useSandbox();

const getPod = (sandbox: Sandbox, name: string): Promise<Manifest> => sandbox.api.get('Pod', name);

async function evictPod({ api }: Sandbox, name: string): Promise<void> {
  const eviction = { apiVersion: 'policy/v1', kind: 'Eviction', metadata: { name } };
  await api.request('POST', `${getObjectPath('Pod', name)}/eviction`, eviction);
}

async function listOutages({ audit }: Sandbox): Promise<string[]> {
  return (await audit.report()).outages.map(({ kind, name, cause }) => `${kind} ${name}: ${cause}`).sort();
}

test('a Service that loses its last endpoint has an outage, unless it selects one pod by identity', async () => {
  const sandbox = await openSandbox({
    nodes: 1,
    workloads: [
      createStatefulSet('db', { replicas: 2 }),
      createService('db'),
      createService('primary', { selector: { app: 'db', role: 'primary' } }),
      createService('by-name', { selector: { 'statefulset.kubernetes.io/pod-name': 'db-0' } }),
      createService('by-index', { selector: { app: 'db', 'apps.kubernetes.io/pod-index': '0' } }),
    ],
  });
  await sandbox.api.patch('Pod', 'db-0', { metadata: { labels: { role: 'primary' } } });
  await evictPod(sandbox, 'db-0');

  expect(await sandbox.audit.report()).toMatchObject({ down: [], servicesDown: ['default/primary'] });
  await expect(expectSafe(sandbox)).rejects.toMatchObject({
    actual: { outages: ['Service default/primary: eviction (default/db-0)'] },
  });
  await expectSafe(sandbox, { allowDowntime: ['default/primary'] });
});

test('a changed selector, a deleted Service and a scale to zero are no outage, but a removed label is', async () => {
  const sandbox = await openSandbox({
    nodes: 1,
    workloads: [
      ...['blue', 'green', 'scaled'].map((name) => createDeployment(name)),
      createStatefulSet('db', { labels: { tier: 'data' } }),
      createService('active', { selector: { app: 'blue' } }),
      createService('green'),
      createService('scaled'),
      createService('data', { selector: { tier: 'data' } }),
    ],
  });
  await sandbox.api.patch('Service', 'active', { spec: { selector: { app: 'green' } } });
  await sandbox.api.delete('Service', 'green');
  await sandbox.api.patch('Deployment', 'scaled', { spec: { replicas: 0 } });
  await sandbox.api.patch('Pod', 'db-0', { metadata: { labels: { tier: null } } });
  await waitUntil(() => sandbox.listPods('scaled').length === 0);

  expect(await listOutages(sandbox)).toEqual(['Service default/data: deselection']);
});

test('a DaemonSet is a workload only behind a PDB or a Service with a cluster IP', async () => {
  const matchExpressions = [{ key: 'app', operator: 'In', values: ['budgeted'] }];
  const sandbox = await openSandbox({
    nodes: 1,
    workloads: [
      ...['plain', 'scraped', 'budgeted', 'ingress'].map((name) => createDaemonSet(name)),
      createService('scraped', { clusterIP: 'None' }),
      createPdb('budgeted', { minAvailable: 1, selector: { matchExpressions } }),
      createService('ingress'),
    ],
  });
  sandbox.fleet.terminate('node-1');

  expect(await listOutages(sandbox)).toEqual([
    'DaemonSet default/budgeted: machine-stop',
    'DaemonSet default/ingress: machine-stop',
    'Service default/ingress: machine-stop',
  ]);
});

test('an outage that a readiness failure or a lost machine alone causes is reported, and is not the rollout’s', async () => {
  const sandbox = await openSandbox({
    nodes: 2,
    workloads: [createStatefulSet('flapping', { on: ['node-1'] }), createStatefulSet('lost', { on: ['node-2'] })],
  });
  await sandbox.kubelets.flapReadiness(await getPod(sandbox, 'flapping-0'), 100);
  await waitUntil(() => sandbox.audit.findEvents({ type: 'up', workload: 'default/flapping' }).length);
  sandbox.fleet.killKubelet('node-2');

  expect(await listOutages(sandbox)).toEqual([
    'StatefulSet default/flapping: pod-fault',
    'StatefulSet default/lost: machine-fault',
  ]);
  expect((await expectSafe(sandbox)).down).toEqual(['default/flapping', 'default/lost']);
});

test('evicting a briefly unready last replica, or terminating its machine, makes the outage the rollout’s', async () => {
  const sandbox = await openSandbox({
    nodes: 2,
    workloads: [
      createStatefulSet('evicted', { on: ['node-1'] }),
      createStatefulSet('spared', { on: ['node-1', 'node-1'] }),
      createStatefulSet('stopped', { on: ['node-2'] }),
      createService('evicted'),
    ],
  });
  for (const name of ['evicted-0', 'spared-1', 'stopped-0']) {
    await sandbox.kubelets.flapReadiness(await getPod(sandbox, name), Infinity);
  }
  expect(listRolloutOutages(await sandbox.audit.report())).toEqual([]);
  for (const name of ['evicted-0', 'spared-1']) await evictPod(sandbox, name);
  sandbox.fleet.terminate('node-2');

  expect(await listOutages(sandbox)).toEqual([
    'Service default/evicted: eviction',
    'StatefulSet default/evicted: eviction',
    'StatefulSet default/stopped: machine-stop',
  ]);
});

test('the last replica crashing on a new machine is an outage of the rollout', async () => {
  const sandbox = await openSandbox({ nodes: 1, workloads: [createDeployment('web')] });
  const [oldPod] = sandbox.listPods('web') as [Manifest];
  await sandbox.api.patch('Node', 'node-1', { spec: { unschedulable: true } });
  await sandbox.addNodes([{ version: 'v2' }]);
  await sandbox.api.patch('Deployment', 'web', { spec: { replicas: 2 } });
  await waitUntil(() => sandbox.audit.findEvents({ type: 'ready', node: 'node-2' }).length);
  const newPod = sandbox.listPods('web').find(({ spec }) => spec.nodeName === 'node-2')!;
  sandbox.kubelets.onPod = () => ({ startMs: Infinity });
  await evictPod(sandbox, oldPod.metadata.name);
  await sandbox.kubelets.set(newPod, 'crashing');

  expect(listRolloutOutages(await sandbox.audit.report())).toEqual([
    `Deployment default/web: new-machine-crash (${getObjectName(newPod)})`,
  ]);
});

test('a sandbox rollout has no soak unless its caller gives one', async () => {
  const sandbox = await openSandbox({ nodes: 0 });
  expect(sandbox.createRollout({ canary: { nodes: 0 } }).canary).toEqual({ nodes: 0, soak: '0s' });
  expect(sandbox.createRollout({ canary: { soak: '2s' } }).canary).toEqual({ soak: '2s' });
});

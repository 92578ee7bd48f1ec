import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { WEBHOOK_DEFAULTS } from '../../sandbox/admission.ts';
import { Client } from '../../sandbox/client.ts';
import {
  createDaemonSet,
  createDeployment,
  createPod,
  createService,
  isReady,
  type Sandbox,
  startAdmissionWebhook,
  startApiProxy,
  startSandbox,
  THROTTLED,
  useSandbox,
  waitUntil,
} from '../support/index.ts';

const openSandbox = useSandbox();

const findNode = (sandbox: Sandbox, name: string) => sandbox.listNodes().find(({ metadata }) => metadata.name === name);
const evictPod = (api: Client, name: string) =>
  api.request('POST', `/api/v1/namespaces/default/pods/${name}/eviction`, {
    apiVersion: 'policy/v1',
    kind: 'Eviction',
    metadata: { name },
  });

async function createProxyClient(sandbox: Sandbox) {
  const proxy = await startApiProxy(sandbox);
  const client = new Client(proxy.server, sandbox.controlPlane.tls.cert, proxy.token);
  onTestFinished(() => client.close());
  return { proxy, client };
}

test('the provider launches once for a key, even when the first reply is lost', async () => {
  const { provider, fleet } = await openSandbox({ nodes: 1 });
  const launch = () => fetch(`${provider.url}/instances`, { method: 'POST', body: '{"key":"k","zone":"c"}' });
  provider.after = () => 'drop';
  await expect(launch()).rejects.toThrow();
  provider.after = undefined;
  expect(await (await launch()).json()).toMatchObject({ id: 'm-2', zone: 'c', outdated: false, key: 'k' });
  const terminateMachine = async () => (await fetch(`${provider.url}/instances/m-1`, { method: 'DELETE' })).status;
  expect([await terminateMachine(), await terminateMachine()]).toEqual([200, 404]);
  expect(fleet.list().map(({ id }) => id)).toEqual(['m-2']);
});

test('new machines can fail, never join, join tainted, or be unable to pull an image', async () => {
  const sandbox = await openSandbox({ nodes: 1, workloads: [createDaemonSet('agent')] });
  const { fleet, kubelets } = sandbox;
  kubelets.onPod = (_pod, machine) => machine.version === 'v2' && { imagePullError: 'manifest unknown' };
  const failed = fleet.launch({ launchFailure: 'No capacity.' });
  const unregistered = fleet.launch({ neverJoins: true });
  const tainted = fleet.launch({ startupTaint: { key: 'cni', ms: 1000 } });
  const hasTaint = () => JSON.stringify(findNode(sandbox, tainted.name)?.spec ?? {}).includes('cni');
  let hadTaint = false;
  sandbox.state.nodes.onChange(() => {
    hadTaint ||= hasTaint();
  });
  await waitUntil(() => hadTaint);
  await waitUntil(() => JSON.stringify(sandbox.listPods('agent')).includes('ErrImagePull: manifest unknown'));
  expect([hasTaint(), failed.state, unregistered.state, sandbox.listNodes().length]).toEqual([
    false,
    'failed',
    'running',
    2,
  ]);
});

test('a dead kubelet leaves its pod Terminating and its Node NotReady, until it restarts', async () => {
  // A dedicated control plane: with this `nodeMonitorGraceMs`, any stall or restart makes every pod unready.
  const sandbox = await startSandbox({
    nodeMonitorGraceMs: 3000,
    nodes: 2,
    workloads: [createPod('stuck', { on: 'node-1' })],
  });
  onTestFinished(() => sandbox.stop());
  sandbox.fleet.killKubelet('node-1');
  await sandbox.api.delete('Pod', 'stuck');
  await waitUntil(() => !isReady(findNode(sandbox, 'node-1')!));
  expect(sandbox.listPods('stuck')).toHaveLength(1);
  sandbox.fleet.setReady('node-1', true);
  await waitUntil(() => isReady(findNode(sandbox, 'node-1')!) && sandbox.listPods('stuck').length === 0);
});

test('a reboot changes the boot ID, and a reused name belongs to a new Node', async () => {
  const sandbox = await openSandbox({ nodes: 2, nodeRemovalMs: Infinity });
  const [first, second] = [findNode(sandbox, 'node-1')!, findNode(sandbox, 'node-2')!];
  sandbox.fleet.reboot('node-1', { version: 'v2' });
  sandbox.fleet.simulateMachineLoss('node-2');
  sandbox.fleet.launch({ name: 'node-2' });
  await waitUntil(() => findNode(sandbox, 'node-1')!.status.nodeInfo.bootID !== first.status.nodeInfo.bootID);
  await waitUntil(() => findNode(sandbox, 'node-2')!.metadata.uid !== second.metadata.uid);
  expect(findNode(sandbox, 'node-1')!.metadata.uid).toBe(first.metadata.uid);
  expect(sandbox.listNodes().map(({ status }) => status.nodeInfo.kubeletVersion)).toEqual(['v1.34.0', 'v1.34.0']);
});

test('a scripted webhook rejects an eviction, and fails closed once its backend is gone', async () => {
  const sandbox = await openSandbox({
    nodes: 1,
    workloads: [createPod('kafka'), createPod('guard'), createService('guard')],
  });
  await startAdmissionWebhook(sandbox, {
    backend: 'guard',
    deny: ({ name }) => name === 'kafka' && { code: 429, message: 'The operator moves this pod.' },
  });
  await expect(evictPod(sandbox.api, 'kafka')).rejects.toThrow(/429 .*guard.example.com.*The operator moves this pod/);
  await evictPod(sandbox.api, 'guard');
  await waitUntil(() => sandbox.listPods('guard').length === 0);
  await expect(evictPod(sandbox.api, 'kafka')).rejects.toThrow(/500 .*failed calling webhook/);
});

test("the API server's calls to a Service never reach the network", async () => {
  const hook = createService('hook', { type: 'ExternalName', externalName: 'localhost' });
  const { api, provider } = await openSandbox({ nodes: 0, workloads: [hook] });
  const rules = [{ operations: ['CREATE'], apiGroups: [''], apiVersions: ['v1'], resources: ['secrets'] }];
  const clientConfig = { service: { namespace: 'default', name: 'hook', port: Number(new URL(provider.url).port) } };
  const webhooks = [{ ...WEBHOOK_DEFAULTS, name: 'hook.example.com', rules, clientConfig }];
  await api.create({ kind: 'ValidatingWebhookConfiguration', metadata: { name: 'hook' }, webhooks });
  const createSecret = () => api.create({ kind: 'Secret', metadata: { generateName: 's' } }).then(() => '', String);
  expect(await waitUntil(createSecret)).toContain('dial unix no-pod-network');
});

test('the proxy throttles a write, drops a response and expires a token', async () => {
  const sandbox = await openSandbox({ nodes: 1 });
  const { proxy, client } = await createProxyClient(sandbox);
  const cordonNode = () => client.patch('Node', 'node-1', { spec: { unschedulable: true } });
  const isCordoned = async () => (await client.get('Node', 'node-1')).spec.unschedulable;
  proxy.before = ({ write }) => (write ? THROTTLED : undefined);
  await expect(cordonNode()).rejects.toThrow('429 Too many requests');
  expect(await isCordoned()).toBeUndefined();
  proxy.before = undefined;
  proxy.after = ({ write }) => (write ? 'drop' : undefined);
  await expect(cordonNode()).rejects.toThrow('socket hang up');
  expect(await isCordoned()).toBe(true);
  proxy.token = 'next';
  await expect(isCordoned()).rejects.toThrow('401');
  expect(proxy.calls.map(({ resource, status }) => `${resource} ${status}`)).toEqual(
    [undefined, 200, 200, 200, undefined].map((status) => `nodes ${status}`),
  );
});

test('the proxy stalls one watch and expires another', async () => {
  const sandbox = await openSandbox({ nodes: 0 });
  const { proxy, client } = await createProxyClient(sandbox);
  const watch = async () => {
    const stream = await client.open('GET', '/api/v1/nodes?watch=true&resourceVersion=0');
    const received = { stream, text: '' };
    stream.on('data', (chunk) => (received.text += chunk)).on('error', () => {});
    return received;
  };
  const stalled = await watch();
  expect(proxy.stallWatches('nodes')).toBe(1);
  const live = await watch();
  await sandbox.addNodes([{}]);
  await waitUntil(() => live.text.includes('node-1'));
  expect([stalled.text, stalled.stream.destroyed]).toEqual(['', false]);
  const pods = text(await client.open('GET', '/api/v1/pods?watch=true&resourceVersion=0'));
  expect(proxy.expireWatches('pods')).toBe(1);
  expect(JSON.parse(await pods)).toMatchObject({ type: 'ERROR', object: { code: 410 } });
});

test('kubelets and the auditor continue after the API server restarts', async () => {
  const sandbox = await openSandbox({ nodes: 1, workloads: [createDeployment('web')] });
  await sandbox.controlPlane.restartApiServer();
  await sandbox.api.create(createPod('late', { on: 'node-1' }));
  await waitUntil(() => sandbox.audit.findEvents({ type: 'ready', pod: 'default/late' }).length);
  expect((await sandbox.audit.report()).lowest).toHaveProperty('default/late', 1);
});

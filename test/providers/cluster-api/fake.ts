import { writeFileSync } from 'node:fs';
import { Agent } from 'node:http';
import { delimiter, join } from 'node:path';
import { text } from 'node:stream/consumers';
import type { Client } from '../../../sandbox/client.ts';
import type { Manifest } from '../../../sandbox/kinds.ts';
import type { Sandbox } from '../../../sandbox/sandbox.ts';
import { Api } from '../../../src/cluster/api.ts';
import type { FakeCloud } from '../conformance.ts';
import { waitUntil } from '../context.ts';
import { startLoopbackServer } from '../loopback.ts';
import { createNodeContext } from '../nodes.ts';
import { FakeController, GROUP, installCrds, LABELS } from './fake-controller.ts';

let sequenceNumber = 0;

export const createTemplate = (name: string) => ({
  spec: {
    version: name === 'old' ? 'v1.33.0' : 'v1.34.0',
    infrastructureRef: { kind: 'MetalMachineTemplate', name },
    bootstrap: { configRef: { kind: 'KubeadmConfigTemplate', name: 'workers' } },
  },
});

/** Creates a MachineDeployment in its own namespace on a real API server, behind a fault-injecting proxy. */
export async function createFakeClusterApi(client: Client, { version = 'v1beta2', withNodes = true } = {}) {
  const namespace = `capi-${++sequenceNumber}`;
  const controller = new FakeController(client, namespace, version);
  await Promise.all([installCrds(client), client.create({ kind: 'Namespace', metadata: { name: namespace } })]);
  const strategy = { type: 'OnDelete' };
  const spec = { replicas: 3, selector: { matchLabels: LABELS }, template: createTemplate('old') };
  const deployment = await waitUntil(async () => {
    await Promise.all([controller.list('MachineSet'), controller.list('Machine')]);
    const rest = version === 'v1beta1' ? { strategy } : { rollout: { strategy } };
    return controller.create('MachineDeployment', 'workers', { ...spec, ...rest });
  });
  while (controller.machines.filter(({ status }) => status?.nodeRef).length < 3) await controller.reconcileAll();
  const change = (patch: Manifest, query = '') => controller.patch(deployment, patch, query);
  await change({ spec: { template: createTemplate('new') } });
  await controller.reconcileAll();
  controller.start();

  const annotations = { [`${GROUP}/cluster-name`]: 'prod', [`${GROUP}/cluster-namespace`]: namespace };
  const toCloudMachines = (machines: Manifest[]) =>
    machines
      .filter(({ metadata }) => !metadata.deletionTimestamp)
      .map(({ metadata: { name }, spec }) => {
        const old = spec.infrastructureRef.name === 'old';
        return { name, providerID: `metal://${name}`, zone: spec.failureDomain as string, old, annotations };
      });
  for (const { name } of withNodes ? toCloudMachines(controller.machines) : []) {
    await client.create({ kind: 'Node', metadata: { name, annotations } });
  }

  const state = {
    writeCount: 0,
    /** Added to the calls on the management cluster, to impersonate a user. */
    headers: {},
    beforeWrite: undefined as ((url: string, body: string) => Promise<void>) | undefined,
    maxWriteCount: Number.POSITIVE_INFINITY,
    served: ['v1beta2', 'v1beta1'].filter((candidate) => candidate <= version),
  };
  let fault: 'lost' | 'throttled' | undefined;
  const proxy = await startLoopbackServer((async ({ method = '', url = '', headers }, body) => {
    if (url === `/apis/${GROUP}`)
      return { body: JSON.stringify({ versions: state.served.map((version) => ({ version })) }) };
    const isWrite = method !== 'GET' && url.includes(GROUP);
    const faultMode = isWrite ? fault : undefined;
    if (isWrite) {
      fault = undefined;
      if (faultMode === 'throttled') return { status: 429, body: 'Too many requests, please try again later.' };
      if (state.writeCount >= state.maxWriteCount) return 'lost';
      state.writeCount++;
      await state.beforeWrite?.(url, body);
    }
    const user = url.startsWith('/api/') ? {} : state.headers;
    const type = { 'content-type': headers['content-type'] ?? 'application/json', ...user };
    const response = await client.open(method, url, body ? JSON.parse(body) : undefined, type);
    const content = await text(response);
    return faultMode === 'lost' ? 'lost' : { status: response.statusCode, body: content };
  }) as Parameters<typeof startLoopbackServer>[0]);
  const agent = new Agent({ keepAlive: true });
  const credentials = async () => ({ agent, headers: {} });
  const connection = { context: 'management', server: proxy.url, credentials, expire() {}, close() {} };
  // Providers always receive a gated client, which does not retry writes.
  const api = new Api(connection, { assertOpen() {}, signal: new AbortController().signal });

  const getDeployment = async () => (await controller.list('MachineDeployment'))[0]!;
  const fakeCloud = {
    config: { type: 'cluster-api', context: 'management' },
    context: { ...createNodeContext(() => toCloudMachines(controller.machines)), api, connect: async () => api },
    listLiveMachines: async () => toCloudMachines(await controller.list('Machine')),
    getDesiredSize: async () => (await getDeployment()).spec.replicas as number,
    getWriteCount: () => state.writeCount,
    failNextWrite(faultMode) {
      fault = faultMode;
    },
    autoscale: async () => change({ spec: { replicas: (await getDeployment()).spec.replicas + 1 } }),
    crash: (providerID) => client.request('DELETE', controller.path('Machine', providerID.replace('metal://', ''))),
    exhaustCapacity(message) {
      controller.blocked = message;
    },
    async close() {
      proxy.close();
      agent.destroy();
      await controller.stop();
      for (const machine of await controller.list('Machine')) {
        await controller.patch(machine, { metadata: { finalizers: null } });
      }
    },
  } satisfies FakeCloud;
  return { ...fakeCloud, controller, state, change, getDeployment, url: proxy.url };
}

/** For a `noderoll` process: the proxy becomes the context `management`, in a second kubeconfig file. */
export async function createFakeManagementCluster(sandbox: Sandbox) {
  const cloud = await createFakeClusterApi(sandbox.api, { withNodes: false });
  const path = join(sandbox.controlPlane.directory, 'management.json');
  const name = 'management';
  const kubeconfig = {
    apiVersion: 'v1',
    kind: 'Config',
    clusters: [{ name, cluster: { server: cloud.url } }],
    users: [{ name, user: {} }],
    contexts: [{ name, context: { cluster: name, user: name } }],
  };
  writeFileSync(path, JSON.stringify(kubeconfig));
  return { ...cloud, env: { KUBECONFIG: sandbox.kubeconfig + delimiter + path } };
}

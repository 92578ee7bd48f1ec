import { expect, it, onTestFailed } from 'vitest';
import {
  createDeployment,
  createPdb,
  createService,
  expectSafe,
  isReady,
  type Manifest,
  useSandbox,
  waitUntil,
} from '../support/index.ts';
import { Containers } from './containers.ts';
import { CHART, runHelm } from './tools.ts';

const openSandbox = useSandbox();
const TOKEN = 'a-token-for-this-test-alone';

it("installed by Helm, noderoll rolls the nodes under itself and its Redis with its service account's permissions", async () => {
  const labels = { 'pod-security.kubernetes.io/enforce': 'restricted' };
  const stringData = { NODEROLL_API_TOKEN: TOKEN, REDIS_PASSWORD: '0123456789abcdef' };
  const sandbox = await openSandbox({
    nodes: 2,
    workloads: [
      { kind: 'Namespace', metadata: { name: 'ops', labels } },
      { kind: 'Secret', metadata: { namespace: 'ops', name: 'noderoll' }, stringData },
      createDeployment('web', { on: ['node-1', 'node-2'] }),
      createPdb('web', { minAvailable: 1 }),
      createDeployment('single', { on: ['node-1'] }),
      createService('single'),
    ],
  });
  const containers = await new Containers(sandbox).start();
  onTestFailed(() => console.error(containers.getOutput()));
  const config = { providers: { workers: sandbox.createRollout().provider } };
  await runHelm(['install', 'noderoll', CHART, '--namespace=ops', `--kubeconfig=${sandbox.kubeconfig}`], { config });
  const listChartPods = () => sandbox.listPods().filter(({ metadata }) => metadata.namespace === 'ops');
  await waitUntil(() => listChartPods().filter(isReady).length === 3, "the chart's pods to be ready");
  await sandbox.audit.begin();

  const sendRequest = async (path: string, body?: object): Promise<Manifest> => {
    const headers = { authorization: `Bearer ${TOKEN}`, 'content-type': 'application/json' };
    const post = body && { method: 'POST', body: JSON.stringify(body) };
    return (
      await fetch(`http://127.0.0.1:${containers.getPort('server')}/v1/${path}`, { headers, ...post })
    ).json() as Manifest;
  };
  expect(await sendRequest('rollouts', sandbox.createRollout({ provider: 'workers' }))).toMatchObject({
    name: 'workers',
  });
  const finalStatus = await waitUntil(async () => {
    const status = await sendRequest('rollouts/workers');
    if (['done', 'stopped'].includes(status.state)) return status;
    throw new Error(JSON.stringify(status));
  }, 'the rollout to end');

  expect(finalStatus).toMatchObject({ state: 'done', blockers: [] });
  await expectSafe(sandbox);
  expect(listChartPods().filter(({ spec }) => ['node-1', 'node-2'].includes(spec.nodeName))).toEqual([]);
  expect(containers.getOutput()).not.toMatch(/forbidden/i);
  // Only Redis holds this record, and that Redis has moved since. A replica may still be reconnecting to it.
  expect(await waitUntil(async () => (await sendRequest('audit')).entries)).toContainEqual(
    expect.objectContaining({ action: 'submit' }),
  );
});

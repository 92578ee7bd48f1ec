import { expect, test } from 'vitest';
import { connect, drainNode, parseDrainPolicy, type RolloutEvent } from '../../index.ts';
import {
  createDeployment,
  createPdb,
  createPod,
  createStatefulSet,
  expectSafe,
  runNoderoll,
  runRolloutCli,
  startAdmissionWebhook,
  startApiProxy,
  startRolloutCli,
  THROTTLED,
  useSandbox,
  waitUntil,
} from '../support/index.ts';
import { createEngine, getNodePhases, SHORT_TIMEOUT } from './harness.ts';

const openSandbox = useSandbox();
const createBlockedWorkload = () => [
  createDeployment('ledger', { on: ['node-1', 'node-1'] }),
  createPdb('ledger', { maxUnavailable: 0 }),
];

test('an eviction that a PDB rejects emits a typed event, and the node can be skipped', async () => {
  const sandbox = await openSandbox({ nodes: 2, workloads: createBlockedWorkload() });
  const engine = await createEngine(sandbox);
  const running = engine.run();
  expect(await engine.waitForEvent({ type: 'eviction-refused' })).toMatchObject({
    node: 'node-1',
    pod: expect.stringMatching(/^default\/ledger-/),
    workload: 'default/ledger',
    cause: 'pdb-exhausted',
    status: 429,
    pdbs: ['default/ledger'],
    serverMessage: expect.stringContaining('disruption budget'),
  });
  await engine.sendCommand({ type: 'skip', node: 'node-1' });
  const status = await running;
  expect([status.state, getNodePhases(status)]).toEqual(['stopped', { 'node-1': 'set-aside', 'node-2': 'done' }]);
  expect((await expectSafe(sandbox)).moves).toBe(0);

  await sandbox.api.delete('PodDisruptionBudget', 'ledger');
  await sandbox.audit.begin();
  expect((await engine.run()).state).toBe('done');
  await expectSafe(sandbox);
  expect(sandbox.fleet.list()).toHaveLength(2);
});

test('a blocked drain is reported in the terminal, in JSON and as Events, and can be aborted', async () => {
  const sandbox = await openSandbox({ nodes: 1, workloads: createBlockedWorkload() });
  const running = startRolloutCli(sandbox);
  await waitUntil(() => running.stderr.match(/PDB default\/ledger allows no disruption/));
  const events = await waitUntil(async () => {
    const { items } = await sandbox.api.request('GET', '/api/v1/events?fieldSelector=reason=PdbExhausted');
    return new Set(items.map((event: any) => event.involvedObject.kind)).size === 2 && items;
  });
  expect(events[0].message).toContain('PDB default/ledger');
  const blocker = await waitUntil(
    async () => (await runNoderoll(sandbox, ['status', 'workers', '--output', 'json'])).json.blockers[0],
  );
  expect(blocker).toMatchObject({
    reason: 'pdb-exhausted',
    node: 'node-1',
    workload: 'default/ledger',
    pdbs: ['default/ledger'],
  });

  expect((await runNoderoll(sandbox, ['abort', 'workers', '--yes'])).status).toBe(0);
  expect((await running.done).json.state).toBe('aborted');
  await expectSafe(sandbox);
  expect(sandbox.fleet.list().map(({ name }) => name)).toEqual(['node-1']);
});

test('throttling is reported, and the eviction is retried', async () => {
  const sandbox = await openSandbox({ nodes: 1, workloads: [createDeployment('web', { replicas: 2 })] });
  const proxy = await startApiProxy(sandbox);
  let evictionCount = 0;
  proxy.before = (call) => (call.resource === 'pods/eviction' && evictionCount++ === 0 ? THROTTLED : undefined);
  const { status, stderr } = await runRolloutCli(sandbox, {}, { KUBECONFIG: proxy.kubeconfig });
  expect(status).toBe(0);
  expect(stderr).toContain('Too many requests');
  expect(proxy.calls.filter(({ method, resource }) => method === 'DELETE' && resource === 'pods')).toEqual([]);
  await expectSafe(sandbox);
});

test.each([400, 403, 429, 500])(
  'an eviction is attempted despite maxUnavailable: 0, so an operator can reject it with %i and delete the pod',
  async (code) => {
    const kafka = createStatefulSet('kafka', { on: ['node-1', 'node-1', 'node-2'], startMs: 300 });
    const sandbox = await openSandbox({ nodes: 2, workloads: [kafka, createPdb('kafka', { maxUnavailable: 0 })] });
    const deletedPods = new Set<string>();
    await startAdmissionWebhook(sandbox, {
      name: 'drain-cleaner.example.com',
      deny({ name }) {
        // Delete once: on a retried eviction, a second deletion could remove the replacement, which has the same name.
        if (!deletedPods.has(name)) setTimeout(() => sandbox.api.delete('Pod', name), 200);
        deletedPods.add(name);
        return { code, message: 'The operator will roll this pod.' };
      },
    });
    const engine = await createEngine(sandbox);
    expect((await engine.run()).state).toBe('done');
    expect(engine.findEvents({ type: 'eviction-refused' })[0]).toMatchObject({
      cause: 'webhook-denied',
      status: code,
      webhook: 'drain-cleaner.example.com',
      serverMessage: expect.stringContaining('The operator will roll this pod.'),
    });
    expect(await expectSafe(sandbox)).toMatchObject({ lowest: { 'default/kafka': 2 }, moves: 3 });
  },
);

test('a node whose drain times out is deferred, and exceeding maxBlocked stops the rollout', async () => {
  const workloads = [1, 2, 3].flatMap((index) => [
    createDeployment(`app-${index}`, { on: [`node-${index}`, `node-${index}`] }),
    createPdb(`app-${index}`, { maxUnavailable: '0%' }),
  ]);
  const sandbox = await openSandbox({ nodes: 3, workloads });
  const status = await (await createEngine(sandbox)).run({ timeouts: { drain: '1s' }, maxBlocked: 1 });
  expect([status.state, Object.values(getNodePhases(status)).sort()]).toEqual([
    'stopped',
    ['pending', 'set-aside', 'set-aside'],
  ]);
  expect(status.blockers.map(({ reason }) => reason)).toEqual(
    expect.arrayContaining(['too-many-blocked', 'pdb-exhausted']),
  );
  expect((await expectSafe(sandbox)).moves).toBe(0);
});

test.each([
  [{}, { patient: 45, hasty: 1 }],
  [{ drain: { gracePeriodSeconds: 7 } }, { patient: 7, hasty: 7 }],
  [
    { drain: { gracePeriodSeconds: 7 }, workloads: [{ selector: 'app=patient', gracePeriodSeconds: 90 }] },
    { patient: 90, hasty: 7 },
  ],
  [
    { drain: { gracePeriodSeconds: 0 }, allow: { immediateDeletion: ['default/hasty'] } },
    { patient: 1, hasty: 0 },
  ],
])('with %j, the grace periods in seconds are %j', async (settings, expected) => {
  const createWorkload = (name: string, terminationGracePeriodSeconds: number) =>
    createDeployment(name, { replicas: 2, podSpec: { terminationGracePeriodSeconds } });
  const sandbox = await openSandbox({
    nodes: 1,
    workloads: [createWorkload('patient', 45), createWorkload('hasty', 0)],
  });
  const proxy = await startApiProxy(sandbox);
  const engine = await createEngine(sandbox, {}, proxy.kubeconfig);
  expect((await engine.run(settings)).state).toBe('done');
  const evictions = proxy.calls.filter(({ resource }) => resource === 'pods/eviction');
  const gracePeriods = evictions.map(({ name, body }) => [
    name!.split('-')[0],
    body!.deleteOptions.gracePeriodSeconds ?? 45,
  ]);
  expect([evictions.length, Object.fromEntries(gracePeriods)]).toEqual([4, expected]);
});

test('a grace period of 0 is rejected without allow.immediateDeletion, before any provider call', async () => {
  const sandbox = await openSandbox({ nodes: 1 });
  const { status, stderr } = await runRolloutCli(sandbox, { drain: { gracePeriodSeconds: 0 } });
  expect([status, sandbox.provider.calls]).toEqual([2, []]);
  expect(stderr).toContain('allow.immediateDeletion');
});

test('drainNode drains one node, and leaves it uncordoned if the drain is blocked or cancelled', async () => {
  const workloads = [
    createDeployment('solo', { on: ['node-1'] }),
    createPod('loose', { on: 'node-2' }),
    createDeployment('ledger', { on: ['node-3', 'node-3'] }),
    createPdb('ledger', { maxUnavailable: 0 }),
  ];
  const sandbox = await openSandbox({ nodes: 4, workloads });
  const cluster = await connect({ kubeconfig: sandbox.kubeconfig });
  sandbox.onStop(cluster.close);
  const policy = parseDrainPolicy({ timeouts: { reschedule: SHORT_TIMEOUT } });

  expect(await drainNode(cluster, 'node-2', policy)).toMatchObject({
    drained: false,
    blockers: [{ reason: 'unmanaged-pod' }],
  });
  const abortController = new AbortController();
  const onEvent = ({ type }: RolloutEvent) => type === 'eviction-refused' && abortController.abort();
  expect((await drainNode(cluster, 'node-3', policy, { signal: abortController.signal, onEvent })).drained).toBe(false);
  await expectSafe(sandbox);

  expect(await drainNode(cluster, 'node-1', parseDrainPolicy())).toEqual({ drained: true, blockers: [] });
  const nodes = await sandbox.api.list('Node');
  expect(nodes.filter(({ spec }) => spec.unschedulable).map(({ metadata }) => metadata.name)).toEqual(['node-1']);
  expect(await sandbox.audit.report()).toMatchObject({ down: [], moves: 1, launches: 0 });
  await expect(drainNode(cluster, 'node-9', policy)).rejects.toThrow('There is no node "node-9"');
});

test('a node is replaced by the surge machine that runs its pod, so an abort can terminate the other', async () => {
  const sandbox = await openSandbox({
    nodes: [{ zone: 'a' }, { zone: 'a' }],
    workloads: [...createBlockedWorkload(), createDeployment('solo', { on: ['node-2'] })],
    onLaunch(machine) {
      if (machine.serial === 3) machine.bootMs = 1000;
    },
  });
  sandbox.kubelets.onPod = () => ({ startMs: Infinity });
  const engine = await createEngine(sandbox);
  const running = engine.run({ maxSurge: 2 });
  const replacementPod = await waitUntil(() => sandbox.listPods('solo').find(({ spec }) => /[34]/.test(spec.nodeName)));
  await waitUntil(() => engine.findEvents({ type: 'machine-verified' }).length === 2);
  await sandbox.kubelets.set(replacementPod, 'ready');
  await engine.waitForEvent({ type: 'node-phase', node: 'node-2', phase: 'done' });
  await engine.sendCommand({ type: 'abort' });
  expect((await running).state).toBe('aborted');
  await expectSafe(sandbox);
  expect(sandbox.fleet.list().map(({ name }) => name)).toEqual(['node-1', replacementPod.spec.nodeName]);
});

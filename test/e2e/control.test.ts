import { expect, test } from 'vitest';
import { createNodeManifest } from '../../sandbox/machine.ts';
import {
  createDeployment,
  createJob,
  createPod,
  expectSafe,
  runNoderoll,
  runRolloutCli,
  useSandbox,
  waitUntil,
} from '../support/index.ts';
import { createEngine, getBlockerReasons, getNodePhases, SHORT_TIMEOUT } from './harness.ts';

const openSandbox = useSandbox({ users: ['reader'] });

test('a missing RBAC permission is reported before any write, and a read-only user can still plan', async () => {
  const sandbox = await openSandbox({ nodes: 1, workloads: [createDeployment('web')] });
  const KUBECONFIG = sandbox.controlPlane.writeKubeconfig({ token: sandbox.controlPlane.tokens.reader });
  const runPlan = () => runNoderoll(sandbox, ['plan', '-f', sandbox.writeRolloutFile()], { KUBECONFIG });
  expect(await runPlan()).toMatchObject({ status: 2, stderr: expect.stringContaining('list pods') });

  const rules = [{ apiGroups: ['*'], resources: ['*'], verbs: ['get', 'list', 'watch'] }];
  await sandbox.api.request('POST', '/apis/rbac.authorization.k8s.io/v1/clusterroles', {
    metadata: { name: 'reader' },
    rules,
  });
  await sandbox.kubectl('create', 'clusterrolebinding', 'reader', '--clusterrole=reader', '--user=reader');
  await waitUntil(async () => (await runPlan()).status === 0);
  const { status, stderr } = await runRolloutCli(sandbox, {}, { KUBECONFIG });
  expect([status, sandbox.fleet.history.length]).toEqual([2, 1]);
  expect(stderr.replace(/\s+/g, ' ')).toMatch(/patch nodes.*create pods\/eviction.*create leases/);
});

test('a paused rollout starts no eviction or launch, and completes a handover in progress', async () => {
  const sandbox = await openSandbox({
    nodes: 3,
    workloads: [1, 2, 3].map((index) => createDeployment(`solo-${index}`, { on: [`node-${index}`] })),
  });
  sandbox.kubelets.onPod = () => ({ startMs: Infinity });
  const engine = await createEngine(sandbox);
  const running = engine.run({ maxSurge: 1 });
  const { workload } = await engine.waitForEvent({ type: 'handover-started' });
  expect((await engine.sendCommand({ type: 'pause' })).state).toBe('paused');
  sandbox.kubelets.onPod = undefined;
  await sandbox.kubelets.set(
    await waitUntil(() =>
      sandbox.listPods(workload).find(({ spec, status }) => spec.nodeName === 'node-4' && status.phase === 'Running'),
    ),
    'ready',
  );
  await waitUntil(async () => (await engine.readStatus()).nodes.some(({ phase }) => phase === 'replace'));
  await waitUntil(async () => (await engine.readStatus()).waits.some(({ reason }) => reason === 'paused'));
  expect(await sandbox.audit.report()).toMatchObject({ moves: 1, launches: 1, terminations: 0, maxCordonedCount: 1 });
  await engine.sendCommand({ type: 'resume' });
  expect((await running).state).toBe('done');
  await expectSafe(sandbox);
});

test('a workload that becomes unavailable on new machines after its node is done stops the rollout', async () => {
  const sandbox = await openSandbox({
    nodes: 3,
    workloads: [
      createDeployment('solo', { on: ['node-1'] }),
      createJob('first', { on: ['node-2'] }),
      createJob('second', { on: ['node-3'] }),
    ],
  });
  const engine = await createEngine(sandbox);
  const running = engine.run({ timeouts: { reschedule: SHORT_TIMEOUT } });
  const { node } = (await engine.waitForEvent({ reason: 'job-running' })).blocker;
  await waitUntil(() => sandbox.listPods('solo').length === 1);
  await sandbox.kubelets.set(sandbox.listPods('solo')[0]!, 'crashing');
  await engine.waitForEvent({ reason: 'workload-down' });
  await sandbox.kubelets.set(sandbox.listPods().find(({ spec }) => spec.nodeName === node)!, 'exited');
  const status = await running;
  expect([status.state, getBlockerReasons(status)]).toEqual(['stopped', ['workload-down']]);
  expect(Object.values(getNodePhases(status))).toContain('pending');
});

test('zone sizes are preserved when a surge machine replaces a node in another zone', async () => {
  const workloads = [
    createDeployment('web', { on: ['node-1', 'node-1'] }),
    createJob('batch', { on: ['node-1'] }),
    createJob('other', { on: ['node-2'] }),
  ];
  const sandbox = await openSandbox({ nodes: 2, workloads });
  const engine = await createEngine(sandbox, { maxSurge: 1, maxParallel: 2, canary: { nodes: 0 } });
  const running = engine.run();
  await waitUntil(() => engine.findEvents({ type: 'blocked', reason: 'job-running' }).length === 2);
  const [surgeZone] = engine.findEvents({ type: 'machine-launched' }).map(({ zone }) => zone);
  const [sameZoneJob, otherZoneJob] = surgeZone === 'a' ? ['batch', 'other'] : ['other', 'batch'];
  await sandbox.kubelets.set(sandbox.listPods(otherZoneJob)[0]!, 'exited');
  await engine.waitForEvent({ type: 'machine-terminated' });
  await sandbox.kubelets.set(sandbox.listPods(sameZoneJob)[0]!, 'exited');
  expect((await running).state).toBe('done');
  expect(
    sandbox.fleet
      .list()
      .map(({ zone }) => zone)
      .sort(),
  ).toEqual(['a', 'b']);
});

test('an abort during a handover reattaches the pod and terminates the surge machine', async () => {
  const sandbox = await openSandbox({ nodes: 1, workloads: [createDeployment('web')] });
  sandbox.kubelets.onPod = () => ({ startMs: Infinity, stopMs: 1000 });
  const engine = await createEngine(sandbox);
  const running = engine.run();
  await waitUntil(() => sandbox.listPods('web').some(({ spec }) => spec.nodeName === 'node-2'));
  await engine.sendCommand({ type: 'abort' });
  expect((await running).state).toBe('aborted');
  await expectSafe(sandbox);
  expect(sandbox.fleet.list().map(({ name }) => name)).toEqual(['node-1']);
});

test('a failed machine that cannot be drained stops the next attempt with its blocker', async () => {
  const sandbox = await openSandbox({ nodes: 2, workloads: [createDeployment('web', { on: ['node-1', 'node-2'] })] });
  sandbox.fleet.onLaunch = (machine) => void Object.assign(machine, { kubeletVersion: 'v1.33.0' });
  const engine = await createEngine(sandbox, { maxSurge: 1, target: { kubeletVersion: 'v1.34' } });
  expect(getBlockerReasons(await engine.run())).toEqual(['stale-replacement']);
  await sandbox.api.create(createPod('debug', { on: 'node-3' }));
  sandbox.fleet.onLaunch = undefined;
  expect((await engine.run()).blockers).toMatchObject([{ reason: 'unmanaged-pod', node: 'node-3' }]);
});

test('an abort removes the Node of a surge machine that joins during its termination', async () => {
  const sandbox = await openSandbox({
    nodes: 1,
    bootMs: 600_000,
    nodeRemovalMs: Infinity,
    workloads: [createDeployment('web')],
  });
  sandbox.provider.before = async ({ action }) => {
    if (action !== 'terminate') return;
    sandbox.provider.before = undefined;
    await sandbox.api.create(createNodeManifest(sandbox.fleet.get('node-2')));
  };
  const engine = await createEngine(sandbox);
  const running = engine.run();
  await engine.waitForEvent({ reason: 'machine-booting', machine: 'm-2' });
  // Provider list calls are sequential, so the second call implies that the first has returned the machine.
  const { length } = sandbox.provider.calls;
  await waitUntil(() => sandbox.provider.calls.length >= length + 2);
  await engine.sendCommand({ type: 'abort' });
  expect((await running).state).toBe('aborted');
  expect((await sandbox.api.list('Node')).map(({ metadata }) => metadata.name)).toEqual(['node-1']);
});

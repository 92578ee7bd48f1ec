import { expect, test } from 'vitest';
import {
  createDaemonSet,
  createDeployment,
  createPdb,
  createReplicaSet,
  createService,
  createStatefulSet,
  expectSafe,
  runRolloutCli,
  startRolloutCli,
  useSandbox,
  waitUntil,
} from '../support/index.ts';
import { createEngine } from './harness.ts';

const openSandbox = useSandbox();

const createMixedWorkloads = () => [
  createDaemonSet('agent'),
  createDeployment('web', { replicas: 8, startMs: 200 }),
  createPdb('web', { maxUnavailable: 2 }),
  createDeployment('api', { replicas: 8, startMs: 200 }),
  createStatefulSet('db', { replicas: 3, apart: true, startMs: 200, stopMs: 100 }),
  createDeployment('pair', { replicas: 2, startMs: 200 }),
  createDeployment('solo', { startMs: 200 }),
  createService('solo'),
];

test('a pool with mixed workloads is fully replaced, and each pod moves once, through the Eviction API', async () => {
  const sandbox = await openSandbox({ nodes: 4, workloads: createMixedWorkloads() });
  const { status, json } = await runRolloutCli(sandbox);
  expect([status, json.state, json.progress.done]).toEqual([0, 'done', 4]);
  const report = await expectSafe(sandbox);
  expect(report).toMatchObject({ launches: 4, terminations: 4, movesPerPod: 1, minReadyMachines: 4 });
  expect(report.peakExtraMachines).toBeLessThanOrEqual(2);
  expect(report.lowest['default/db']).toBe(2);
  expect(Math.min(report.lowest['default/web']!, report.lowest['default/api']!)).toBeGreaterThanOrEqual(6);
  expect(sandbox.audit.findEvents({ type: 'delete' }).filter(({ workload }) => workload !== 'default/agent')).toEqual(
    [],
  );
  expect(
    sandbox.fleet
      .list()
      .map(({ zone }) => zone)
      .sort(),
  ).toEqual(['a', 'a', 'b', 'c']);

  const rerun = await runRolloutCli(sandbox);
  expect([rerun.status, rerun.json.state, sandbox.fleet.history.length]).toEqual([0, 'done', 8]);
});

test('every replica on one node and no PDB: one stays Ready, whereas kubectl drain causes an outage', async () => {
  const fixture = {
    nodes: 2,
    workloads: [createReplicaSet('web', { on: ['node-1', 'node-1', 'node-1'], startMs: 400 })],
  };
  const kubectlSandbox = await openSandbox(fixture);
  // Keep replacements unready, so that the outage occurs however slowly kubectl sends its evictions.
  kubectlSandbox.kubelets.onPod = () => ({ startMs: Infinity });
  await kubectlSandbox.kubectl('drain', 'node-1');
  expect((await kubectlSandbox.audit.report()).down).toEqual(['default/web']);

  const sandbox = await openSandbox(fixture);
  expect((await (await createEngine(sandbox)).run()).state).toBe('done');
  expect((await expectSafe(sandbox)).lowest['default/web']).toBe(2);
});

test('the next node is not cordoned until the previous node’s pods are Ready elsewhere', async () => {
  const workloads = [1, 2, 3].map((index) =>
    createDeployment(`app-${index}`, { on: [`node-${index}`, `node-${(index % 3) + 1}`], startMs: 600 }),
  );
  const sandbox = await openSandbox({ nodes: 3, workloads });
  expect((await (await createEngine(sandbox)).run({ maxSurge: 3 })).state).toBe('done');
  const { timeline } = await expectSafe(sandbox);
  let unreadyCount = 0;
  const unreadyCountsAtCordon = timeline.flatMap(({ type }) => {
    unreadyCount += Number(type === 'evict') - Number(type === 'ready');
    return type === 'cordon' ? unreadyCount : [];
  });
  expect(unreadyCountsAtCordon).toEqual([0, 0, 0]);
});

test.each([
  ['no PDB', []],
  ['minAvailable: 1', [createPdb('solo', { minAvailable: 1 })]],
])('a single replica with %s moves with no downtime, and its spec is never changed', async (_name, pdbs) => {
  const sandbox = await openSandbox({
    nodes: 2,
    workloads: [createDeployment('solo', { startMs: 400 }), createService('solo'), ...pdbs],
  });
  const { spec, metadata } = await sandbox.api.get('Deployment', 'solo');
  expect((await (await createEngine(sandbox)).run()).state).toBe('done');
  expect(await expectSafe(sandbox)).toMatchObject({ lowest: { 'default/solo': 1 }, moves: 1 });
  expect(await sandbox.api.get('Deployment', 'solo')).toMatchObject({
    spec,
    metadata: { generation: metadata.generation },
  });
});

test('drains run concurrently up to maxParallel, after the canary drains alone', async () => {
  const workloads = [1, 2, 3, 4, 5].map((index) =>
    createDeployment(`solo-${index}`, { on: [`node-${index}`], startMs: 1000 }),
  );
  const sandbox = await openSandbox({ nodes: 5, workloads });
  expect((await (await createEngine(sandbox)).run({ maxParallel: 2, maxSurge: 5 })).state).toBe('done');
  const { timeline } = await expectSafe(sandbox);
  let drainCount = 0;
  const drainCounts = timeline.flatMap(({ type }) => {
    drainCount += Number(type === 'cordon') - Number(type === 'ready');
    return type === 'cordon' ? drainCount : [];
  });
  expect([drainCounts.slice(0, 2), Math.max(...drainCounts)]).toEqual([[1, 1], 2]);
});

test('machines boot ahead of the drains, and no pod moves until one is verified', async () => {
  const sandbox = await openSandbox({
    nodes: 4,
    bootMs: 1500,
    workloads: [createDaemonSet('agent', { startMs: 500 }), createDeployment('web', { replicas: 8 })],
  });
  expect((await (await createEngine(sandbox)).run({ maxSurge: 3 })).state).toBe('done');
  const { timeline, peakExtraMachines } = await expectSafe(sandbox);
  const eventsBeforeCordon = timeline.slice(
    0,
    timeline.findIndex(({ type }) => type === 'cordon'),
  );
  expect(eventsBeforeCordon.filter(({ type }) => type === 'launch').length).toBeGreaterThan(1);
  expect(eventsBeforeCordon.some(({ type, workload }) => type === 'ready' && workload === 'default/agent')).toBe(true);
  expect(peakExtraMachines).toBeLessThanOrEqual(3);
});

test('with no surge, the Ready machine count drops by exactly maxUnavailable', async () => {
  const sandbox = await openSandbox({ nodes: 4, workloads: [createDeployment('web', { replicas: 4 })] });
  expect((await (await createEngine(sandbox)).run({ maxSurge: 0, maxUnavailable: 1, maxParallel: 3 })).state).toBe(
    'done',
  );
  expect(await expectSafe(sandbox)).toMatchObject({ peakExtraMachines: 0, minReadyMachines: 3, launches: 4 });
});

test('a rerun resumes a rollout that was killed with SIGKILL', async () => {
  const sandbox = await openSandbox({ nodes: 4, workloads: createMixedWorkloads() });
  const firstRun = startRolloutCli(sandbox);
  await waitUntil(() => sandbox.audit.findEvents({ type: 'detach' }).length > 0);
  firstRun.kill();
  await firstRun.done;
  expect(sandbox.fleet.listOutdated()).not.toEqual([]);
  expect((await runRolloutCli(sandbox)).status).toBe(0);
  expect(await expectSafe(sandbox)).toMatchObject({ launches: 4, terminations: 4 });
});

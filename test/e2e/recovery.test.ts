import { expect, test } from 'vitest';
import { listRollouts, undoRollout } from '../../index.ts';
import { findFreePort } from '../../sandbox/listen.ts';
import { parseRollout } from '../../src/control/parse-rollout.ts';
import { runRollout } from '../../workers/run-rollout.ts';
import { startTestService } from '../service/harness.ts';
import { startRedis } from '../service/programs.ts';
import {
  createDeployment,
  expectSafe,
  runNoderoll,
  type Sandbox,
  startRolloutCli,
  useSandbox,
  waitUntil,
} from '../support/index.ts';
import { createEngine, getBlockerReasons } from './harness.ts';

const openSandbox = useSandbox();
const RECORD_URL = '/api/v1/namespaces/kube-system/configmaps/noderoll-workers';
const DETACHED_POD = { reason: 'detached-pod', fix: expect.stringContaining('noderoll abort workers') };

const getDetachedPods = (sandbox: Sandbox) =>
  sandbox.listPods().filter(({ metadata }) => metadata.annotations?.['noderoll.io/handover']);
const getMachineNames = (sandbox: Sandbox) => sandbox.fleet.list().map(({ name }) => name);
const deleteRecord = (sandbox: Sandbox) => sandbox.api.request('DELETE', RECORD_URL);
const patchRecord = (sandbox: Sandbox, patch: object) =>
  sandbox.kubectl('patch', 'configmap', 'noderoll-workers', '-n', 'kube-system', '-p', JSON.stringify(patch));

/** Opens a sandbox in which a handover never finishes, because no replacement pod becomes Ready. */
async function openStalledCluster(): Promise<Sandbox> {
  const sandbox = await openSandbox({ nodes: 1, workloads: [createDeployment('web')] });
  sandbox.kubelets.onPod = () => ({ startMs: Infinity });
  return sandbox;
}

const waitForHandover = (sandbox: Sandbox) =>
  waitUntil(() => sandbox.listPods('web').some(({ spec }) => spec.nodeName === 'node-2'), 'a handover');

async function killDuringHandover() {
  const sandbox = await openStalledCluster();
  const cliProcess = startRolloutCli(sandbox);
  await waitForHandover(sandbox);
  cliProcess.kill();
  await cliProcess.done;
  // Outside Linux, a dead Lease holder is detected only when its Lease expires.
  await sandbox.kubectl('delete', 'lease', 'noderoll', '--namespace', 'kube-system');
  return { sandbox, engine: await createEngine(sandbox) };
}

async function expectCleanedUp(sandbox: Sandbox): Promise<void> {
  await expectSafe(sandbox);
  expect(getMachineNames(sandbox)).toEqual(['node-1']);
}

async function startTcpRedis() {
  const port = await findFreePort();
  return { redisUrl: `redis://127.0.0.1:${port}`, server: await startRedis([`port ${port}`]) };
}

test.each(['kept', 'deleted'])(
  'status and list report a detached pod, and abort restores it with no file (record %s)',
  async (recordState) => {
    const { sandbox, engine } = await killDuringHandover();
    if (recordState === 'deleted') await deleteRecord(sandbox);
    const blocker = { ...DETACHED_POD, pod: `default/${getDetachedPods(sandbox)[0]!.metadata.name}` };
    expect((await engine.readStatus()).blockers).toMatchObject([blocker]);
    expect((await runNoderoll(sandbox, ['list'])).stdout).toContain(blocker.pod);
    expect((await runNoderoll(sandbox, ['abort', 'workers', '--yes'])).status).toBe(3);
    await waitUntil(() => getDetachedPods(sandbox).length === 0);
    expect((await engine.undoRollout('abort')).state).toBe('aborted');
    await expectCleanedUp(sandbox);
  },
);

test('plan reports a detached pod', async () => {
  const { engine } = await killDuringHandover();
  expect(JSON.stringify(await engine.planRollout())).toContain('noderoll abort workers');
});

test('a server with no work restores a detached pod', async () => {
  const { sandbox } = await killDuringHandover();
  await deleteRecord(sandbox);
  await startTestService(sandbox);
  await waitUntil(() => getDetachedPods(sandbox).length === 0);
  expect((await sandbox.audit.report()).down).toEqual([]);
});

test('a detached pod stays detached while its ReplicaSet would delete it and no other pod is Ready', async () => {
  const { sandbox, engine } = await killDuringHandover();
  const [pod] = getDetachedPods(sandbox);
  await sandbox.kubectl(
    'patch',
    'deployment',
    'web',
    '-p',
    '{"spec":{"strategy":{"rollingUpdate":{"maxUnavailable":1}}}}',
  );
  await sandbox.kubectl('set', 'image', 'deployment/web', '*=example.test/web:2');
  await waitUntil(async () => (await sandbox.api.list('ReplicaSet')).some(({ spec }) => spec.replicas === 0));
  expect((await undoRollout(engine.cluster, 'workers', 'abort')).blockers).toMatchObject([DETACHED_POD]);
  expect(getDetachedPods(sandbox)).toMatchObject([{ metadata: { uid: pod!.metadata.uid } }]);
});

test('a rerun after the record is deleted ends at the original pool size', async () => {
  const { sandbox, engine } = await killDuringHandover();
  await deleteRecord(sandbox);
  sandbox.kubelets.onPod = undefined;
  expect((await engine.run({ canary: { soak: '0s' } })).state).toBe('done');
  await expectSafe(sandbox);
  expect(getMachineNames(sandbox)).toEqual(['node-2']);
});

test.each([
  ['abort', 'node-1'],
  ['rerun', 'node-2'],
])('%s with no record finds a surge machine whose Node joined after the kill', async (command, expectedMachine) => {
  const sandbox = await openSandbox({ nodes: 1 });
  sandbox.fleet.onLaunch = (machine) => void Object.assign(machine, { neverJoins: true });
  const cliProcess = startRolloutCli(sandbox);
  await waitUntil(async () => JSON.stringify((await sandbox.api.get('Node', 'node-1')).spec).includes('noderoll'));
  const surgeMachine = await waitUntil(() => sandbox.fleet.list()[1]);
  cliProcess.kill();
  await cliProcess.done;
  await sandbox.kubectl('delete', 'lease', 'noderoll', '--namespace', 'kube-system');
  await deleteRecord(sandbox);
  sandbox.fleet.onLaunch = undefined;
  sandbox.fleet.setReady(surgeMachine.name, true);
  await waitUntil(async () => (await sandbox.api.list('Node')).length === 2);
  const engine = await createEngine(sandbox);
  await (command === 'abort' ? engine.undoRollout('abort') : engine.run({ canary: { soak: '0s' } }));
  expect(getMachineNames(sandbox)).toEqual([expectedMachine]);
  await expectSafe(sandbox);
});

test('a leader whose record is deleted aborts, and reports why', async () => {
  const sandbox = await openStalledCluster();
  const engine = await createEngine(sandbox);
  const running = engine.run();
  await waitForHandover(sandbox);
  await deleteRecord(sandbox);
  expect((await running).state).toBe('aborted');
  expect(engine.findEvents({ type: 'blocked', reason: 'invalid-record' })[0].blocker.message).toContain('deleted');
  await expectCleanedUp(sandbox);
});

test('a server whose record is deleted aborts, and logs why', async () => {
  const sandbox = await openStalledCluster();
  const server = await startTestService(sandbox);
  await server.submit();
  await waitForHandover(sandbox);
  await deleteRecord(sandbox);
  await waitUntil(() => server.logs.some((line) => line.includes('invalid-record')));
  await server.waitForRollout('workers', 'aborted');
  await expectCleanedUp(sandbox);
});

test.each([{ data: { wishes: 'null' } }, { binaryData: { roster: 'H4sI' } }])(
  'a leader stops a rollout whose record is damaged by %j, and it can be aborted',
  async (patch) => {
    const sandbox = await openStalledCluster();
    const engine = await createEngine(sandbox);
    const running = engine.run();
    await waitForHandover(sandbox);
    await patchRecord(sandbox, patch);
    await engine.waitForEvent({ reason: 'invalid-record' });
    const status = await running;
    expect([status.state, getBlockerReasons(status)]).toEqual(['stopped', ['invalid-record']]);
    await expectSafe(sandbox);
    expect((await engine.undoRollout('abort')).state).toBe('aborted');
  },
);

test('a damaged record with no leader is listed with its fix, and abort cleans up from the node annotations', async () => {
  const { sandbox, engine } = await killDuringHandover();
  await patchRecord(sandbox, { binaryData: { progress: 'H4sI' } });
  const blocker = { reason: 'invalid-record', fix: expect.stringContaining('abort -f') };
  expect(await listRollouts(engine.cluster)).toMatchObject([{ state: 'stopped', blockers: [blocker, DETACHED_POD] }]);
  await expect(engine.run()).rejects.toThrow('abort -f');
  expect((await engine.undoRollout('abort')).state).toBe('aborted');
  await expectCleanedUp(sandbox);
});

test('a server lists a damaged record with the other rollouts, and aborts it', async () => {
  const sandbox = await openSandbox({ nodes: 1 });
  const server = await startTestService(sandbox);
  await server.submit({ after: ['absent'] });
  await server.submit({ name: 'other', after: ['absent'] });
  await patchRecord(sandbox, { binaryData: { progress: 'H4sI' } });
  expect(getBlockerReasons(await server.waitForRollout('workers', 'stopped'))).toEqual(['invalid-record']);
  expect((await server.get('/v1/rollouts')).rollouts).toHaveLength(2);
  expect((await server.post('/v1/rollouts/workers/abort')).status).toBeLessThan(300);
  await server.waitForRollout('workers', 'aborted');
});

test.each([
  ['abort', 'aborted'],
  ['rollback', 'done'],
] as const)('%s does not wait for the run of another rollout', async (type, expectedState) => {
  const sandbox = await openSandbox({ nodes: [{ zone: 'a' }, { zone: 'b' }] });
  sandbox.fleet.onLaunch = (machine) => void Object.assign(machine, { neverJoins: true });
  const selectZone = (zone: string) => ({ nodes: { selector: `topology.kubernetes.io/zone=${zone}` } });
  const firstEngine = await createEngine(sandbox, selectZone('a'));
  const abortController = new AbortController();
  const interrupted = runRollout(firstEngine.cluster, parseRollout(sandbox.createRollout(selectZone('a'))), {
    signal: abortController.signal,
  });
  await waitUntil(() => sandbox.fleet.list().length === 3);
  abortController.abort();
  await interrupted;
  const secondEngine = await createEngine(sandbox, { name: 'second', ...selectZone('b') });
  const running = secondEngine.run();
  await secondEngine.waitForEvent({ type: 'machine-launched' });
  if (type === 'abort') expect((await undoRollout(firstEngine.cluster, 'workers', type)).pending).toBe('abort');
  const undoPromise = firstEngine.undoRollout(type);
  await firstEngine.waitForEvent({ type: 'rollout-state', state: expectedState });
  await undoPromise;
  expect((await secondEngine.readStatus()).state).toBe('running');
  await secondEngine.sendCommand({ type: 'abort' });
  expect((await running).state).toBe('aborted');
  await expectSafe(sandbox);
});

test('pause and abort work while Redis is down, and nothing new starts', async () => {
  const sandbox = await openStalledCluster();
  const { redisUrl, server } = await startTcpRedis();
  const engine = await createEngine(sandbox);
  const abortController = new AbortController();
  const spec = parseRollout(sandbox.createRollout());
  const running = runRollout(engine.cluster, spec, { redisUrl, signal: abortController.signal });
  sandbox.onStop(async () => {
    abortController.abort();
    await running;
  });
  await waitForHandover(sandbox);
  await server.stop();
  await engine.sendCommand({ type: 'pause' });
  await engine.sendCommand({ type: 'resume' });
  await waitUntil(async () => getBlockerReasons(await engine.readStatus()).includes('queue-unreachable'));
  await engine.sendCommand({ type: 'abort' });
  await waitUntil(async () => (await engine.readStatus()).state === 'aborted');
  await expectCleanedUp(sandbox);
  expect([sandbox.audit.findEvents({ type: 'evict' }).length, (await sandbox.audit.report()).launches]).toEqual([0, 1]);
});

test('a rollout starts nothing while Redis is down, and a server still aborts it', async () => {
  const sandbox = await openSandbox({ nodes: 1, workloads: [createDeployment('web')] });
  const redis = await startTcpRedis();
  const server = await startTestService(sandbox, {}, { redisUrl: redis.redisUrl });
  await redis.server.stop();
  await server.submit();
  await server.waitForRollout('workers', (status) => getBlockerReasons(status).includes('queue-unreachable'));
  await server.post('/v1/rollouts/workers/abort');
  await server.waitForRollout('workers', 'aborted');
  expect(await expectSafe(sandbox)).toMatchObject({ launches: 0, maxCordonedCount: 0 });
});

test('abort with a file needs no reachable Redis', async () => {
  const { sandbox, engine } = await killDuringHandover();
  const { redisUrl, server } = await startTcpRedis();
  await server.stop();
  const spec = parseRollout(sandbox.createRollout());
  expect((await undoRollout(engine.cluster, 'workers', 'abort', { spec, redisUrl })).state).toBe('aborted');
  await expectCleanedUp(sandbox);
});

import { expect, test } from 'vitest';
import { parseRollout } from '../../index.ts';
import { createRolloutRecord, getPendingCommands } from '../../src/model/record.ts';
import { createRecord, getRecordPath, readRecord } from '../../src/store/records.ts';
import { createDeployment, type Sandbox, startApiProxy, useSandbox, waitUntil } from '../support/index.ts';
import { createEngine, getBlockerReasons, getNodePhases } from './harness.ts';

const openSandbox = useSandbox();
const NO_CANARY = { canary: { nodes: 0, soak: '0s' } };

async function createQueuedRollout(sandbox: Sandbox, kubeconfig?: string) {
  const engine = await createEngine(sandbox, NO_CANARY, kubeconfig);
  await createRecord(engine.cluster, createRolloutRecord(parseRollout(sandbox.createRollout(NO_CANARY)), Date.now()));
  const listPendingTypes = async () =>
    getPendingCommands(await readRecord(engine.cluster, 'workers')).map(({ type }) => type);
  return { ...engine, listPendingTypes };
}

test('a repeated skip keeps the reservations of the node', async () => {
  const sandbox = await openSandbox({ nodes: 2, workloads: [createDeployment('web', { on: ['node-1', 'node-2'] })] });
  sandbox.kubelets.onPod = () => ({ startMs: Infinity });
  const engine = await createEngine(sandbox, NO_CANARY);
  void engine.run().catch(() => {});
  const readProgress = async () => (await readRecord(engine.cluster, 'workers')).progress;
  await engine.waitForEvent({ type: 'node-phase', phase: 'drain' });
  const { node, uid } = await waitUntil(async () =>
    (await readProgress()).reservations.find(({ phase }) => phase === 'evicted'),
  );
  await engine.sendCommand({ type: 'skip', node });
  await waitUntil(async () => getNodePhases(await engine.readStatus())[node] === 'set-aside');
  await engine.sendCommand({ type: 'skip', node });
  await waitUntil(async () => getPendingCommands(await readRecord(engine.cluster, 'workers')).length === 0);
  expect((await readProgress()).reservations.map((reservation) => reservation.uid)).toEqual([uid]);
});

test('a command whose reply is lost is stored once, and does not override a later command', async () => {
  const sandbox = await openSandbox({ nodes: 1 });
  const proxy = await startApiProxy(sandbox);
  const engine = await createQueuedRollout(sandbox, proxy.kubeconfig);
  const otherEngine = await createEngine(sandbox);
  proxy.after = async ({ write }) => {
    if (!write) return;
    proxy.after = undefined;
    await otherEngine.sendCommand({ type: 'pause' });
    return 'drop';
  };
  await engine.sendCommand({ type: 'resume' });
  expect(await engine.listPendingTypes()).toEqual(['resume', 'pause']);
});

test('consecutive identical commands are stored once', async () => {
  const engine = await createQueuedRollout(await openSandbox({ nodes: 1 }));
  for (const node of ['node-1', 'node-1', 'node-2']) await engine.sendCommand({ type: 'skip', node });
  for (const type of ['retry', 'retry', 'pause', 'pause'] as const) await engine.sendCommand({ type });
  expect(await engine.listPendingTypes()).toEqual(['skip', 'skip', 'retry', 'pause']);
});

test('a stored command of an unknown type is rejected and reported, and the rollout stays paused', async () => {
  const engine = await createQueuedRollout(await openSandbox({ nodes: 1 }));
  await expect(engine.sendCommand({ type: 'hibernate' } as never)).rejects.toThrow(/Unknown command "hibernate"/);
  const commands = ['pause', 'hibernate'].map((type, index) => ({ type, serial: index + 1 }));
  await engine.cluster.api.patch(getRecordPath(engine.cluster, 'workers'), {
    data: { wishes: JSON.stringify(commands) },
  });
  const expected = { state: 'paused', blockers: [{ reason: 'unknown-command' }] };
  expect(await engine.readStatus()).toMatchObject(expected);

  const running = engine.run();
  expect((await engine.waitForEvent({ reason: 'unknown-command' })).blocker.message).toContain('"hibernate"');
  await waitUntil(async () => (await engine.listPendingTypes()).length === 0);
  expect(await engine.readStatus()).toMatchObject(expected);
  await engine.sendCommand({ type: 'resume' });
  const status = await running;
  expect([status.state, getBlockerReasons(status)]).toEqual(['done', []]);
});

test('a command rollout with no target reboots each node again when it is rerun after completion', async () => {
  const sandbox = await openSandbox({ nodes: 1 });
  const script = `fetch('${sandbox.provider.url}/nodes/node-1/reboot', {method: 'POST', body: '{}'})`;
  const provider = { type: 'command', upgrade: [process.execPath, '-e', script] };
  const engine = await createEngine(sandbox, { ...NO_CANARY, provider });
  let rebootCount = 0;
  sandbox.fleet.on('down', () => rebootCount++);
  for (const expectedCount of [1, 2]) {
    expect((await engine.planRollout()).nodes).toHaveLength(1);
    expect([(await engine.run()).state, rebootCount]).toEqual(['done', expectedCount]);
  }
});

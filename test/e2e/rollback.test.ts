import { expect, test } from 'vitest';
import { ConflictError, sendCommand } from '../../index.ts';
import type { Cluster } from '../../src/cluster/cluster.ts';
import { compress, encodeProgress } from '../../src/store/codec.ts';
import { getRecordPath, readRecord } from '../../src/store/records.ts';
import { runNoderoll, type Sandbox, useSandbox } from '../support/index.ts';
import { createEngine } from './harness.ts';

const openSandbox = useSandbox();
const NO_CANARY = { canary: { nodes: 0, soak: '0s' } };

const createZoneEngine = (sandbox: Sandbox, zone: string) =>
  createEngine(sandbox, {
    ...NO_CANARY,
    name: `zone-${zone}`,
    nodes: { selector: `topology.kubernetes.io/zone=${zone}` },
  });

const listVersions = ({ fleet }: Sandbox) =>
  fleet
    .list()
    .map(({ zone, version }) => `${zone}:${version}`)
    .sort();

/** Rewrites the record `name` in the format of releases that did not store `launchedNodes`. */
async function removeLaunchedNodes(cluster: Cluster, name: string, replacementNodes?: string[]) {
  const record = await readRecord(cluster, name);
  Object.assign(record.progress, { launchedNodes: undefined }, replacementNodes && { replacementNodes });
  await cluster.api.patch(getRecordPath(cluster, name), { binaryData: { progress: compress(encodeProgress(record)) } });
}

test.each(['with', 'without'])(
  'a rollback replaces only the machines of its own rollout, from a record %s launchedNodes',
  async (variant) => {
    const sandbox = await openSandbox({ nodes: [{ zone: 'a' }, { zone: 'c' }] });
    const firstEngine = await createZoneEngine(sandbox, 'a');
    await firstEngine.run();
    await (await createZoneEngine(sandbox, 'c')).run();
    if (variant === 'without') await removeLaunchedNodes(firstEngine.cluster, 'zone-a');
    expect((await firstEngine.undoRollout('rollback')).state).toBe('done');
    expect(listVersions(sandbox)).toEqual(['a:v1', 'c:v2']);
  },
);

test('a rollback is rejected if the record has only a truncated list of its machines', async () => {
  const sandbox = await openSandbox({ nodes: 1 });
  const engine = await createEngine(sandbox, NO_CANARY);
  await engine.run();
  const nodeUids = Array.from({ length: 200 }, (_, index) => `${index}`.padStart(12, '0'));
  await removeLaunchedNodes(engine.cluster, 'workers', nodeUids);
  await expect(engine.undoRollout('rollback')).rejects.toThrow(/does not list every machine/);
  expect(await engine.readStatus()).toMatchObject({ state: 'done', canRollBack: false });
});

test('a rollback is rejected after later rollouts of its nodes, and names each of them', async () => {
  const sandbox = await openSandbox({ nodes: [{ zone: 'a' }] });
  const engine = await createEngine(sandbox, { ...NO_CANARY, name: 'to-v2' });
  await engine.run();
  sandbox.fleet.target = 'v3';
  await engine.run({ name: 'to-v3', nodes: { selector: 'topology.kubernetes.io/zone=a' } });
  sandbox.fleet.target = 'v4';
  const latestEngine = await createEngine(sandbox, { ...NO_CANARY, name: 'to-v4', nodes: { selector: 'pool' } });
  await latestEngine.run();

  await expect(engine.undoRollout('rollback')).rejects.toThrow(/to-v3 and to-v4/);
  await expect(sendCommand(engine.cluster, 'to-v3', { type: 'rollback' })).rejects.toThrow(ConflictError);
  expect((await readRecord(engine.cluster, 'to-v2')).commands).toEqual([]);
  await latestEngine.undoRollout('rollback');
  expect(listVersions(sandbox)).toEqual(['a:v3']);
  await expect(engine.undoRollout('rollback')).rejects.toThrow(/to-v3/);
});

test('the command line states the version and the node count of a rollback', async () => {
  const sandbox = await openSandbox({ nodes: 2 });
  await (await createEngine(sandbox, NO_CANARY)).run();
  const { status, stderr } = await runNoderoll(sandbox, [
    'rollback',
    '-f',
    sandbox.writeRolloutFile(NO_CANARY),
    '--yes',
  ]);
  expect([status, stderr]).toEqual([0, expect.stringContaining('up to 2 nodes to v1')]);
});

test('a rerun with no outdated node keeps the record that a rollback needs', async () => {
  const sandbox = await openSandbox({ nodes: [{ zone: 'a' }] });
  const engine = await createEngine(sandbox, NO_CANARY);
  await engine.run();
  const { uid } = await readRecord(engine.cluster, 'workers');
  const { nodes, provider } = sandbox.createRollout();
  await engine.run();
  await engine.run({ pools: [{ name: 'renamed', nodes, provider }] });
  expect((await readRecord(engine.cluster, 'workers')).uid).toBe(uid);
  await engine.undoRollout('rollback');
  expect(listVersions(sandbox)).toEqual(['a:v1']);
});

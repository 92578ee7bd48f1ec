import { expect } from 'vitest';
import type { Blocker } from '../../index.ts';
import { expectSafe, type Manifest, type Sandbox } from '../support/index.ts';
import { type createEngine, getNodePhases } from './harness.ts';

type Engine = Awaited<ReturnType<typeof createEngine>>;

const indexByNode = (blockers: Blocker[]) => Object.fromEntries(blockers.map((blocker) => [blocker.node, blocker]));

/**
 * Asserts that the plan predicts exactly the blockers in `expected` (keyed by node name), that the rollout defers those
 * nodes without cordoning them, and that it upgrades all other nodes.
 */
export async function expectDeferred(
  sandbox: Sandbox,
  engine: Engine,
  expected: Record<string, Manifest>,
  settings?: Manifest,
) {
  const nodes = Object.keys(expected).sort();
  const plannedBlockers = indexByNode((await engine.planRollout(settings)).blockers);
  expect(Object.keys(plannedBlockers).sort()).toEqual(nodes);
  expect(plannedBlockers).toMatchObject(expected);
  const status = await engine.run(settings);
  expect(status.state).toBe('stopped');
  expect(indexByNode(status.blockers)).toMatchObject(expected);
  for (const [node, phase] of Object.entries(getNodePhases(status)))
    expect([node, phase]).toEqual([node, node in expected ? 'set-aside' : 'done']);
  await expectSafe(sandbox);
  expect(sandbox.audit.findEvents({ type: 'cordon' }).filter(({ node }) => node! in expected)).toEqual([]);
  return status;
}

/** Whether a kubelet has reported a pod of `workload` as crashing or unable to pull its image. */
export const isFailing = (sandbox: Sandbox, workload: string) =>
  sandbox.listPods(workload).some(({ status }) => status.containerStatuses?.[0].state.waiting);

export const matchSubstring = (text: string) => expect.stringContaining(text);

/** Metadata with a controller reference in an API group that neither noderoll nor the garbage collector can resolve. */
export const createOwnerMetadata = (kind: string, name: string) => ({
  ownerReferences: [{ apiVersion: 'example.com/v1', kind, name, uid: `${kind}-${name}`, controller: true }],
});

/** The distinct workload names in `events`, in order of first occurrence. */
export const getWorkloadOrder = (events: { workload?: string }[]) => [
  ...new Set(events.map(({ workload }) => workload?.replace('default/', ''))),
];

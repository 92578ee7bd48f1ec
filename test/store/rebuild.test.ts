import { expect, test } from 'vitest';
import { selectSurgeMachines } from '../../src/control/rebuild.ts';
import { MachineIndex } from '../../src/model/machine-index.ts';
import { createNodePatch, type ManagedNodeFields, NO_MANAGED_FIELDS } from '../../src/model/node-fields.ts';
import type { Machine } from '../../src/model/provider.ts';
import type { PoolSpec } from '../../src/model/spec.ts';
import { MANAGED_ANNOTATIONS, POOL_SIZE_ANNOTATION, ROLLOUT_TAINT } from '../../src/model/well-known-keys.ts';
import { buildTestSnapshot, createCachedObject, createRawNode } from '../support/snapshot.ts';

const POOL = {
  selector: '',
  provider: { type: 'webhook' },
  maxParallel: 1,
  maxSurge: 1,
  maxUnavailable: 0,
} as PoolSpec;
const SIZE = { [POOL_SIZE_ANNOTATION]: 'workers:2' };
const CORDONED = { [MANAGED_ANNOTATIONS.cordoned]: 'workers' };
const PROTECTED = { [MANAGED_ANNOTATIONS.protected]: 'workers' };

/** `machine` is absent for an unlisted machine, and `annotations` for one that has no Node. */
type Instance = { machine?: Partial<Machine>; annotations?: object };

const OLD: Instance = { machine: { outdated: true }, annotations: { ...SIZE, ...CORDONED } };
const TERMINATING: Instance = { ...OLD, machine: { outdated: true, state: 'terminating' } };
const JOINING: Instance = { machine: { key: 'workers-0123456789' } };
const JOINED: Instance = { ...JOINING, annotations: {} };
const SURGE: Instance = { ...JOINING, annotations: { ...SIZE, ...PROTECTED } };
const AUTOSCALED: Instance = { machine: {}, annotations: {} };

// The instances are listed in order of their Nodes' creation.
test.each<[string, Instance[], number[]]>([
  ['the newest unannotated machine', [OLD, JOINED, JOINED], [2]],
  ['an annotated machine before a newer one', [OLD, SURGE, JOINED], [1]],
  ['a machine that has no Node', [OLD, JOINING, JOINED], [1]],
  ['no machine whose predecessor is terminating', [TERMINATING, JOINED, SURGE], []],
  ['no machine whose predecessor is deleted', [JOINED, SURGE], []],
  ['no machine whose predecessor has only a Node left', [{ ...OLD, machine: undefined }, JOINED, SURGE], []],
  ['at most maxSurge machines after a scale-up', [OLD, JOINED, JOINED, AUTOSCALED], [2]],
  ['no machine without the launch key', [OLD, OLD, AUTOSCALED], []],
  ['annotated machines if the size is unknown', [JOINED, { ...JOINING, annotations: PROTECTED }], [1]],
])('a rebuild selects %s', (_description, instances, expectedIndexes) => {
  const nodes = instances.flatMap(({ annotations }, index) => {
    const node = createRawNode(`${index}`);
    const creationTimestamp = new Date(index * 1000).toISOString();
    return annotations ? { ...node, metadata: { ...node.metadata, annotations, creationTimestamp } } : [];
  });
  const machines = instances.flatMap(({ machine }, index): Machine[] =>
    machine ? [{ id: `${index}`, nodeName: `${index}`, outdated: false, state: 'running', ...machine }] : [],
  );
  const selected = selectSurgeMachines(buildTestSnapshot({ nodes }), new MachineIndex({ machines }), POOL, 'workers');
  expect(selected.map(({ id }) => Number(id))).toEqual(expectedIndexes);
});

const TAINTS = [{ key: ROLLOUT_TAINT, value: 'workers', effect: 'PreferNoSchedule' }];

test.each<[string, object, object, ManagedNodeFields, string | null | undefined]>([
  ['is set with the taint', {}, {}, { hasRolloutTaint: true }, 'workers:2'],
  ['is set with the cordon', {}, {}, { cordoned: true }, 'workers:2'],
  ['is set with the scale-down protection', {}, {}, { protected: true }, 'workers:2'],
  ["is not set on a user's cordon", {}, { unschedulable: true }, { cordoned: true }, undefined],
  ['remains while the taint does', { ...SIZE, ...CORDONED }, { taints: TAINTS }, { cordoned: false }, undefined],
  ['is removed with the last field', SIZE, { taints: TAINTS }, { hasRolloutTaint: false }, null],
  ['is removed after a user removed the taint', SIZE, {}, NO_MANAGED_FIELDS, null],
  ['of another rollout remains', { [POOL_SIZE_ANNOTATION]: 'other:5' }, {}, NO_MANAGED_FIELDS, undefined],
])('the pool size annotation %s', (_description, annotations, spec, fields, expectedValue) => {
  const node = createCachedObject('nodes', { metadata: { name: 'node', annotations }, spec });
  const patch = createNodePatch(node, 'workers', { ...fields, poolSize: 2 });
  expect(patch?.metadata.annotations[POOL_SIZE_ANNOTATION]).toBe(expectedValue);
});

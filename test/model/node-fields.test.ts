import { expect, test } from 'vitest';
import type { ManagedNodeFields } from '../../src/model/node-fields.ts';
import { createNodePatch, NO_MANAGED_FIELDS } from '../../src/model/node-fields.ts';
import {
  EXCLUDE_FROM_LOAD_BALANCERS,
  MANAGED_ANNOTATIONS,
  ROLLOUT_TAINT,
  SCALE_DOWN_DISABLED,
} from '../../src/model/well-known-keys.ts';
import { createCachedObject } from '../support/snapshot.ts';

const ALL_FIELDS: ManagedNodeFields = { cordoned: true, hasRolloutTaint: true, protected: true, excluded: true };
const GPU = { key: 'gpu', effect: 'NoSchedule' };
const PLAIN_NODE = {
  metadata: { name: 'n', resourceVersion: '7', annotations: {}, labels: {} },
  spec: { taints: [GPU] },
};
const SET_BY_USER = {
  metadata: {
    name: 'n',
    annotations: { [SCALE_DOWN_DISABLED]: 'false' },
    labels: { [EXCLUDE_FROM_LOAD_BALANCERS]: '' },
  },
  spec: { unschedulable: true, taints: [GPU] },
};

function applyMergePatch(target: any, patch: any): any {
  if (typeof patch !== 'object' || Array.isArray(patch)) return patch;
  const entries = Object.entries({ ...target, ...patch }).filter(([, value]) => value !== null);
  return Object.fromEntries(
    entries.map(([key, value]) => [key, key in patch ? applyMergePatch(target?.[key], value) : value]),
  );
}

const getPatch = (node: any, fields: ManagedNodeFields, rollout = 'ours') =>
  createNodePatch(createCachedObject('nodes', node), rollout, fields);
const applyFields = (node: any, fields: ManagedNodeFields, rollout?: string) =>
  applyMergePatch(node, getPatch(node, fields, rollout) ?? {});

test('each field is set with its ownership annotation, in one patch conditional on resourceVersion', () => {
  expect(getPatch(PLAIN_NODE, ALL_FIELDS)).toEqual({
    metadata: {
      resourceVersion: '7',
      annotations: {
        [MANAGED_ANNOTATIONS.cordoned]: 'ours',
        [MANAGED_ANNOTATIONS.protected]: 'ours',
        [MANAGED_ANNOTATIONS.excluded]: 'ours',
        [SCALE_DOWN_DISABLED]: 'true',
      },
      labels: { [EXCLUDE_FROM_LOAD_BALANCERS]: 'true' },
    },
    spec: { unschedulable: true, taints: [GPU, { key: ROLLOUT_TAINT, value: 'ours', effect: 'PreferNoSchedule' }] },
  });
});

test.each(Object.keys(ALL_FIELDS))('the field %s is set once, and removing it restores the node', (field) => {
  const node = applyFields(PLAIN_NODE, { [field]: true });
  expect(node).not.toEqual(PLAIN_NODE);
  expect(getPatch(node, { [field]: true })).toBeUndefined();
  expect(getPatch(node, { ...NO_MANAGED_FIELDS, [field]: undefined })).toBeUndefined();
  expect(applyFields(node, NO_MANAGED_FIELDS)).toEqual(PLAIN_NODE);
});

test.each([
  ['a user', SET_BY_USER],
  ['another rollout', applyFields(PLAIN_NODE, ALL_FIELDS, 'theirs')],
])('a field that %s set is neither adopted nor removed', (_author, node) => {
  expect(getPatch(node, { ...ALL_FIELDS, hasRolloutTaint: undefined })).toBeUndefined();
  expect(getPatch(node, NO_MANAGED_FIELDS)).toBeUndefined();
});

test('a kept cordon remains without the ownership annotation', () => {
  const node = applyFields(applyFields(PLAIN_NODE, { cordoned: true }), { cordoned: 'kept' });
  expect(node).toEqual({ ...PLAIN_NODE, spec: { ...PLAIN_NODE.spec, unschedulable: true } });
});

import { expect, test } from 'vitest';
import { genericStrategy } from '../../src/workloads/generic.ts';
import { getOwnerKind, getStrategy } from '../../src/workloads/registry.ts';

const BATCH = { runsToCompletion: true };

test.each([
  ['apps/v1', 'Deployment', { mayAwaitPodDeletion: false, maxUnavailable: 2 }],
  ['apps/v1', 'ReplicaSet', { mayAwaitPodDeletion: false }],
  ['apps/v1', 'StatefulSet', { podIdentity: 'stable' }],
  ['apps/v1', 'DaemonSet', {}],
  ['batch/v1', 'Job', { ...BATCH, requiresAdmission: false }],
  ['v1', 'ReplicationController', {}],
  ['apps.kruise.io/v1beta1', 'StatefulSet', { podIdentity: 'stable' }],
  ['batch.volcano.sh/v1alpha1', 'Job', BATCH],
  ['example.com/v1', 'Deployment', {}],
  ['example.com/v1', 'constructor', {}],
])('the strategy of %s %s differs from the generic one by %j', (apiVersion, kind, differences) => {
  const strategy = getStrategy(getOwnerKind({ apiVersion, kind, name: 'app', uid: 'app' }));
  expect({ ...strategy, maxUnavailable: strategy.getDefaultMaxUnavailable(8) }).toMatchObject({
    podIdentity: 'interchangeable',
    mayAwaitPodDeletion: true,
    runsToCompletion: false,
    requiresAdmission: true,
    maxUnavailable: 1,
    ...differences,
  });
});

test('a strategy for one API group takes precedence, and applies to no other group', () => {
  const strategies = ['*', 'db.example.com'].map((group) => ({
    ...genericStrategy,
    owner: { group, kind: 'Cluster' },
  }));
  const getSelectedGroup = (apiVersion) =>
    getStrategy(
      getOwnerKind({ apiVersion, kind: 'Cluster', name: 'app', uid: 'app' }),
      new Map([['Cluster', strategies]]),
    ).owner.group;
  expect(['db.example.com/v1', 'other.example.com/v1'].map(getSelectedGroup)).toEqual(['db.example.com', '*']);
});

import { expect, test } from 'vitest';
import type { SafetyContext } from '../../src/safety/context.ts';
import { DisruptionTracker } from '../../src/safety/disruption-tracker.ts';
import { findHandoverBlocker } from '../../src/safety/handover.ts';
import { getWorkload } from '../../src/workloads/workload.ts';
import { buildTestSnapshot, createCachedObject, createRawPod } from '../support/snapshot.ts';

const deployment = { apiVersion: 'apps/v1', kind: 'Deployment', name: 'web', uid: 'deployment' };
const replicaSet = { apiVersion: 'apps/v1', kind: 'ReplicaSet', name: 'web-abc', uid: 'replica-set' };
const detachment = { version: 1, rollout: 'workers', hash: 'abc', replicaSet, deployment };
const asController = (owner: object) => ({ ...owner, controller: true });

function parseDetachment(name: string, ownerReferences: object[], annotation: object = detachment) {
  const annotations = { 'noderoll.io/handover': JSON.stringify(annotation) };
  return createCachedObject('pods', createRawPod(name, { metadata: { annotations, ownerReferences } })).detachment;
}

test.each([
  ['controller', [asController(deployment)]],
  ['non-controller owner', [deployment, asController(replicaSet)]],
  ['former owner, after an orphaning deletion', []],
])('the annotation is accepted on a pod whose Deployment is its %s', (_, ownerReferences) => {
  expect(parseDetachment('web-abc-x1y2z', ownerReferences)).toEqual(detachment);
});

test('a forged or copied annotation is ignored', () => {
  const statefulSet = asController({ apiVersion: 'apps/v1', kind: 'StatefulSet', name: 'db', uid: 'db' });
  expect([
    parseDetachment('db-0', [statefulSet]),
    parseDetachment('debug-copy', []),
    parseDetachment('web-abc-x1y2z', [asController(replicaSet)]),
    parseDetachment('web-abc-x1y2z', [], { ...detachment, replicaSet: { ...replicaSet, kind: 'Node' } }),
    parseDetachment('web-abc-x1y2z', [], { ...detachment, deployment: { name: 'web' } }),
  ]).toEqual(Array(5).fill(undefined));
});

test.each([{ operator: 'DoesNotExist' }, { operator: 'NotIn', values: ['abc'] }])(
  'a PDB that would begin to match through $operator on the hash prevents a handover',
  (requirement) => {
    const namespace = 'default';
    const selector = { matchExpressions: [{ key: 'pod-template-hash', ...requirement }] };
    const strategy = { type: 'RollingUpdate', rollingUpdate: { maxSurge: 1 } };
    const labels = { 'pod-template-hash': 'abc' };
    const snapshot = buildTestSnapshot({
      deployments: [{ metadata: { ...deployment, namespace }, spec: { strategy } }],
      replicasets: [{ metadata: { ...replicaSet, namespace, ownerReferences: [asController(deployment)] } }],
      pods: [createRawPod('web-abc-x1y2z', { labels, metadata: { ownerReferences: [asController(replicaSet)] } })],
      poddisruptionbudgets: [{ metadata: { name: 'others', namespace }, spec: { selector, maxUnavailable: 0 } }],
    });
    const pod = snapshot.pods.getByName('web-abc-x1y2z', namespace)!;
    const safety = {
      snapshot,
      tracker: new DisruptionTracker(snapshot, [], 0),
      policy: { workloads: [] },
    } as unknown as SafetyContext;
    expect(findHandoverBlocker(safety, pod, getWorkload(snapshot, pod)!)).toMatchObject({
      details: { reason: 'handover-selector', message: expect.stringContaining('PDB default/others') },
    });
  },
);

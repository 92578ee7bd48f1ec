import { expect, test } from 'vitest';
import { HOSTNAME } from '../../src/model/well-known-keys.ts';
import { EVICTION_GROUPS, getEvictionGroup, isNodeHelperPod } from '../../src/safety/pod-filters.ts';
import { parseDrainPolicy } from '../../src/spec/parse.ts';
import { buildTestSnapshot, createCachedObject, createRawNode, createRawPod } from '../support/snapshot.ts';

function createPinnedPod(name: string, nodeName: string, ownerUid: string) {
  const owner = { apiVersion: 'example.com/v1', kind: 'Manager', name: ownerUid, uid: ownerUid, controller: true };
  const options = { nodeName, nodeSelector: { [HOSTNAME]: nodeName }, metadata: { ownerReferences: [owner] } };
  return createCachedObject('pods', createRawPod(name, options));
}

test('a pinned pod is a node helper while half of the nodes have one and its owner has no pod elsewhere', () => {
  const snapshot = buildTestSnapshot({ nodes: ['a', 'b', 'c', 'd'].map((name) => createRawNode(name)) });
  const pod = createPinnedPod('first', 'a', 'owner-a');
  const otherOwnerPod = createPinnedPod('second', 'b', 'owner-b');
  const sameOwnerPod = createPinnedPod('third', 'c', 'owner-a');
  const changes = [
    () => snapshot.pods.put(pod),
    () => snapshot.pods.put(otherOwnerPod),
    () => snapshot.pods.put(sameOwnerPod),
    () => snapshot.pods.remove(sameOwnerPod.uid),
    () => snapshot.pods.remove(otherOwnerPod.uid),
  ];
  const results = changes.map((applyChange) => {
    applyChange();
    return isNodeHelperPod(snapshot, pod);
  });
  expect(results).toEqual([false, true, false, true, false]);
});

test.each([
  ['mutatingwebhookconfigurations', 'Fail', ['a'], 'first'],
  ['validatingwebhookconfigurations', 'Fail', ['a'], 'first'],
  ['validatingwebhookconfigurations', 'Fail', ['a', 'b'], 'ordinary'],
  ['validatingwebhookconfigurations', 'Ignore', ['a'], 'ordinary'],
] as const)(
  'a backend of %s with failurePolicy %s on nodes %j is in the group %s',
  (kind, failurePolicy, nodeNames, group) => {
    const [service, labels] = [{ name: 'policy', namespace: 'default' }, { app: 'policy' }];
    const webhooks = [{ failurePolicy, rules: [{ resources: ['pods'] }], clientConfig: { service } }];
    const snapshot = buildTestSnapshot({
      [kind]: [{ metadata: { name: 'policy' }, webhooks }],
      services: [{ metadata: service, spec: { selector: labels } }],
      pods: nodeNames.map((nodeName) => createRawPod(nodeName, { nodeName, labels })),
    });
    const pod = snapshot.pods.getByName('a', 'default')!;
    expect(getEvictionGroup(snapshot, parseDrainPolicy({}), pod)).toBe(EVICTION_GROUPS[group]);
  },
);

import { expect, test } from 'vitest';
import { HOSTNAME } from '../../src/model/well-known-keys.ts';
import { Placement } from '../../src/placement/placement.ts';
import { buildTestSnapshot, createCachedObject, createRawNode, createRawPod } from '../support/snapshot.ts';
import { createPodAntiAffinity } from './terms.ts';

const createAffinity = (matchLabels: object) =>
  createPodAntiAffinity({ topologyKey: HOSTNAME, labelSelector: { matchLabels } });

/** Each replica has a unique label, as in a StatefulSet. */
function createCluster(replicaCount: number) {
  const names = Array.from({ length: replicaCount }, (_, index) => `db-${index}`);
  const affinity = createAffinity({ app: 'db' });
  const snapshot = buildTestSnapshot({
    nodes: [...names, 'empty'].map((name) => createRawNode(name)),
    pods: names.map((name) => createRawPod(name, { nodeName: name, labels: { app: 'db', name }, affinity })),
  });
  const placement = new Placement(snapshot);
  const getFailedRule = (name: string) =>
    placement.getPredicateFailure(snapshot.pods.getByName(name, 'default')!, snapshot.nodes.getByName('empty')!)?.rule;
  return { names, snapshot, placement, getFailedRule };
}

test('checking every replica reads each pod a constant number of times', () => {
  const { names, snapshot, getFailedRule } = createCluster(200);
  let readCount = 0;
  for (const pod of snapshot.pods.all()) {
    const { constraints } = pod;
    Object.defineProperty(pod, 'constraints', { get: () => ++readCount && constraints });
  }
  expect(names.filter(getFailedRule)).toEqual([]);
  expect(readCount / names.length).toBeLessThan(50);
});

test('an added pod whose term selects one replica affects only that replica, until it is removed', () => {
  const { names, placement, getFailedRule } = createCluster(20);
  const pod = createCachedObject('pods', createRawPod('backup', { affinity: createAffinity({ name: 'db-7' }) }));
  expect(names.filter(getFailedRule)).toEqual([]);
  placement.addPod(pod, 'empty');
  expect(names.filter(getFailedRule)).toEqual(['db-7']);
  placement.removePod(pod);
  expect(names.filter(getFailedRule)).toEqual([]);
});

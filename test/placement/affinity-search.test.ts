import { expect, test } from 'vitest';
import { HOSTNAME } from '../../src/model/well-known-keys.ts';
import { Placement } from '../../src/placement/placement.ts';
import { buildTestSnapshot, createCachedObject, createRawNode, createRawPod } from '../support/snapshot.ts';

test('a search for a pod with a required affinity reads only the nodes of the matching domains', () => {
  const snapshot = buildTestSnapshot({
    nodes: Array.from({ length: 100 }, (_, index) => createRawNode(`node-${index}`)),
    pods: [40, 70].map((index) =>
      createRawPod(`cache-${index}`, { labels: { app: 'cache' }, nodeName: `node-${index}` }),
    ),
  });
  const readNames = new Set<string>();
  const nodes = [...snapshot.nodes.all()].map(
    (node) =>
      new Proxy(node, {
        get(target, key) {
          readNames.add(target.name);
          return Reflect.get(target, key);
        },
      }),
  );
  const term = { topologyKey: HOSTNAME, labelSelector: { matchLabels: { app: 'cache' } } };
  const affinity = { podAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [term] } };
  const pod = createCachedObject('pods', createRawPod('web', { affinity }));
  const placement = new Placement(snapshot);
  expect(placement.findBestNode(pod, nodes)?.name).toBe('node-40');

  placement.removePod(snapshot.pods.getByName('cache-40', 'default')!);
  readNames.clear();
  expect(placement.findBestNode(pod, nodes)?.name).toBe('node-70');
  expect([...readNames]).toEqual(['node-70']);
});

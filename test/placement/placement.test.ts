import * as fc from 'fast-check';
import { describe, expect, it, vi } from 'vitest';
import type { Snapshot } from '../../src/model/snapshot.ts';
import { HOSTNAME, ROLLOUT_TAINT } from '../../src/model/well-known-keys.ts';
import { Placement } from '../../src/placement/placement.ts';
import { buildTestSnapshot, createCachedObject, createRawNode, createRawPod } from '../support/snapshot.ts';
import { buildCluster, buildPod, clusterOptions, NODE_NAMES, nodeOptions, pendingPodOptions } from './generated.ts';
import { createInExpression, createPodAntiAffinity } from './terms.ts';

const PROPERTY_OPTIONS = { seed: 1, numRuns: 60 };

const nodeName = fc.constantFrom(...NODE_NAMES);
const changes = fc.array(
  fc.oneof(
    fc.record({ removePod: fc.nat() }),
    fc.record({ addPod: pendingPodOptions, nodeName }),
    fc.record({ addNode: nodeOptions, nodeName }),
    fc.record({ removeNode: nodeName }),
  ),
  { maxLength: 12 },
);

/** Applies each change to both `placement` and `real`, with queries in between that would expose a stale cache. */
function applyChanges(steps: any[], placement: Placement, real: Snapshot, label: string) {
  for (const [index, step] of steps.entries()) {
    const pods = [...real.pods.all()];
    if (pods[0]) placement.findBestNode(pods[0], real.nodes.all());
    if (step.addNode) {
      const node = createCachedObject('nodes', createRawNode(step.nodeName, step.addNode));
      placement.addNode(node);
      real.nodes.put(node);
    } else if (step.addPod) {
      const pod = createCachedObject('pods', buildPod(`${label}-${index}`, step.addPod));
      placement.addPod(pod, step.nodeName);
      real.pods.put({ ...pod, nodeName: step.nodeName });
    } else if (step.removeNode) {
      placement.removeNode(step.removeNode);
      real.nodes.remove(real.nodes.getByName(step.removeNode)?.uid ?? '');
      for (const pod of pods) if (pod.nodeName === step.removeNode) real.pods.remove(pod.uid);
    } else if (pods.length > 0) {
      const pod = pods[step.removePod % pods.length]!;
      placement.removePod(pod);
      real.pods.remove(pod.uid);
    }
  }
}

function getFailedRules(placement: Placement, { nodes }: Snapshot, pendingPods: object[]) {
  return pendingPods.map((raw) =>
    [...nodes.all()].map((node) => placement.getPredicateFailure(createCachedObject('pods', raw), node)?.rule),
  );
}

describe('on generated clusters', () => {
  it('hypothetical changes match real ones in a fork and its parent, and do not modify the snapshot', async () => {
    const property = fc.property(
      clusterOptions,
      changes,
      changes,
      changes,
      (options, shared, parentChanges, forkChanges) => {
        const { cluster, pendingPods } = buildCluster(options);
        const [snapshot, parentReal, forkReal] = [
          buildTestSnapshot(cluster),
          buildTestSnapshot(cluster),
          buildTestSnapshot(cluster),
        ];
        const parent = new Placement(snapshot);
        applyChanges(shared, parent, parentReal, 'shared');
        applyChanges(shared, new Placement(snapshot), forkReal, 'shared');
        const fork = parent.fork();
        applyChanges(parentChanges, parent, parentReal, 'mine');
        applyChanges(forkChanges, fork, forkReal, 'yours');

        for (const [placement, real] of [
          [parent, parentReal],
          [fork, forkReal],
          [new Placement(snapshot), buildTestSnapshot(cluster)],
        ] as const) {
          expect(getFailedRules(placement, real, pendingPods)).toEqual(
            getFailedRules(new Placement(real), real, pendingPods),
          );
        }
      },
    );
    await fc.assert(property, PROPERTY_OPTIONS);
  });

  it('the best node fits, and there is one whenever any node fits', async () => {
    const property = fc.property(clusterOptions, (options) => {
      const { cluster, pendingPods } = buildCluster(options);
      const snapshot = buildTestSnapshot(cluster);
      const placement = new Placement(snapshot);
      for (const pod of pendingPods.map((raw) => createCachedObject('pods', raw))) {
        const fitting = [...snapshot.nodes.all()].filter((node) => !placement.getPredicateFailure(pod, node));
        expect(fitting.length > 0 ? fitting : [undefined]).toContain(placement.findBestNode(pod, snapshot.nodes.all()));
      }
    });
    await fc.assert(property, PROPERTY_OPTIONS);
  });
});

describe('the best node', () => {
  const metadata = { ownerReferences: [{ kind: 'ReplicaSet', name: 'web', uid: 'web', controller: true }] };
  const largePod = { nodeName: 'b', requests: { cpu: '3' } };

  it.each<[string, object, object[], string]>([
    ['is the first of equals', {}, [], 'a'],
    ['is the least allocated', {}, [{ nodeName: 'a', requests: { cpu: '1' } }], 'b'],
    ['has fewer pods of the same owner, though it is fuller', {}, [{ nodeName: 'a', metadata }, largePod], 'b'],
    [
      'has no PreferNoSchedule taint',
      { taints: [{ key: ROLLOUT_TAINT, effect: 'PreferNoSchedule' }] },
      [{ ...largePod, metadata }],
      'b',
    ],
  ])('%s', (_, first, pods, expected) => {
    const snapshot = buildTestSnapshot({
      nodes: [createRawNode('a', first), createRawNode('b')],
      pods: pods.map((options, index) => createRawPod(`old-${index}`, options)),
    });
    const pod = createCachedObject('pods', createRawPod('new', { metadata }));
    expect(new Placement(snapshot).findBestNode(pod, snapshot.nodes.all())?.name).toBe(expected);
  });
});

it('a check of one node reads neither the node list nor unrelated pods', () => {
  const names = Array.from({ length: 50 }, (_, index) => `n${index}`);
  const options = (app: string) => ({
    labels: { app },
    affinity: createPodAntiAffinity({
      topologyKey: HOSTNAME,
      labelSelector: { matchExpressions: [createInExpression('app', app)] },
    }),
  });
  const snapshot = buildTestSnapshot({
    nodes: names.map((name) => createRawNode(name)),
    pods: names.map((name) => createRawPod(name, { nodeName: name, ...options(name) })),
  });
  const getFailedRule = () =>
    new Placement(snapshot).getPredicateFailure(
      createCachedObject('pods', createRawPod('new', options('n1'))),
      snapshot.nodes.getByName('n1')!,
    );
  getFailedRule(); // Builds the indexes.

  const read = new Set<string>();
  for (const pod of snapshot.pods.all()) {
    const { labels, constraints, name } = pod;
    const trackReads = (value: unknown) => ({ get: () => read.add(name) && value });
    Object.defineProperties(pod, { labels: trackReads(labels), constraints: trackReads(constraints) });
  }
  const listNodes = vi.spyOn(snapshot.nodes, 'all');
  expect(getFailedRule()?.rule).toBe('anti-affinity');
  expect([...read]).toEqual(['n1']);
  expect(listNodes).not.toHaveBeenCalled();
});

it('a new placement sees a pod that has changed since the previous placement', () => {
  const createPodRequesting = (cpu: string) => createRawPod('old', { nodeName: 'a', requests: { cpu } });
  const snapshot = buildTestSnapshot({ nodes: [createRawNode('a')], pods: [createPodRequesting('1')] });
  const pod = createCachedObject('pods', createRawPod('new', { requests: { cpu: '2' } }));
  const getFailedRule = () => new Placement(snapshot).getPredicateFailure(pod, snapshot.nodes.getByName('a')!)?.rule;
  expect(getFailedRule()).toBeUndefined();
  snapshot.pods.put(createCachedObject('pods', createPodRequesting('3')));
  expect(getFailedRule()).toBe('resources');
});

it('an empty node blocks a spread until the last is removed, through hundreds of changes', () => {
  const labels = { app: 'web' };
  const spread = {
    topologyKey: HOSTNAME,
    maxSkew: 1,
    whenUnsatisfiable: 'DoNotSchedule',
    labelSelector: { matchLabels: labels },
  };
  const pod = createCachedObject('pods', createRawPod('new', { labels, topologySpreadConstraints: [spread] }));
  const empty = Array.from({ length: 400 }, (_, index) => createRawNode(`empty-${index}`));
  const snapshot = buildTestSnapshot({
    nodes: [createRawNode('a'), ...empty.slice(0, 200)],
    pods: [createRawPod('old', { nodeName: 'a', labels })],
  });
  const placement = new Placement(snapshot);
  const getFailedRule = (one: Placement) => one.getPredicateFailure(pod, snapshot.nodes.getByName('a')!)?.rule;
  for (const node of empty.slice(200)) placement.addNode(createCachedObject('nodes', node));
  const before = placement.fork();
  for (const { metadata } of empty) {
    expect(getFailedRule(placement)).toBe('spread');
    placement.removeNode(metadata.name);
  }
  expect(getFailedRule(placement)).toBeUndefined();
  expect(getFailedRule(before)).toBe('spread');
});

it('cached results for a large workload reflect each change', async () => {
  const property = fc.property(clusterOptions, changes, (options, steps) => {
    const replicas = options.boundPods.flatMap((one) => Array(5).fill({ ...one, containers: [] }));
    const { cluster, pendingPods } = buildCluster({ ...options, boundPods: replicas });
    for (const node of cluster.nodes) node.status.allocatable.pods = '999';
    const real = buildTestSnapshot(cluster);
    const placement = new Placement(buildTestSnapshot(cluster));
    getFailedRules(placement, real, pendingPods);
    applyChanges(steps, placement, real, 'step');
    expect(getFailedRules(placement, real, pendingPods)).toEqual(
      getFailedRules(new Placement(real), real, pendingPods),
    );
  });
  await fc.assert(property, PROPERTY_OPTIONS);
});

it('fills a long list of nodes evenly, and finds the last node with capacity', () => {
  const allocatable = { pods: '3' };
  const snapshot = buildTestSnapshot({
    nodes: Array.from({ length: 200 }, (_, index) => createRawNode(`n${index}`, { allocatable })),
  });
  const nodes = [...snapshot.nodes.all()];
  const placement = new Placement(snapshot);
  const chosen = Array.from({ length: 601 }, (_, index) => {
    const pod = createCachedObject('pods', createRawPod(`p${index}`, { requests: { cpu: '1' } }));
    const name = placement.findBestNode(pod, nodes)?.name;
    if (name) placement.addPod(pod, name);
    return name;
  });
  expect(chosen.slice(0, 40).some((name) => Number(name!.slice(1)) > 150)).toBe(true);
  expect(chosen.indexOf(undefined)).toBe(600);
});

import assert from 'node:assert/strict';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { type Candidate, sortCandidates } from '../../src/scheduler/order.ts';
import { RUN_PARAMETERS } from './arbitraries.ts';

/** In the expected order. An unhealthy node ranks as an ordinary one, except in a rollback. */
const CATEGORIES = ['surplus', 'control plane', 'own control plane', 'unhealthy', 'ordinary', 'blocked', 'own'];

const nodeDescriptions = fc.array(
  fc.constantFrom(
    ...[...CATEGORIES, 'ordinary', 'ordinary'].flatMap((category) =>
      [0, 5, 9, 60].map((seconds) => ({ category, seconds })),
    ),
  ),
  { maxLength: 10 },
);

function createCandidate({ category, seconds }: { category: string; seconds: number }, index: number) {
  return {
    category,
    target: {
      name: `n${index}`,
      drainSeconds: seconds,
      load: 0.5,
      isSurplus: category === 'surplus',
      hostsNoderoll: category.startsWith('own'),
    },
    node: { ready: true, labels: category.endsWith('plane') ? { 'node-role.kubernetes.io/control-plane': '' } : {} },
    prediction: {
      secondsByWorkload: new Map(),
      blockers: [],
      transientBlockers: category === 'blocked' ? [{}] : [],
      hostsUnready: category === 'unhealthy',
    },
  } as unknown as Candidate;
}

const isSorted = (values: number[]) => values.every((value, index) => index === 0 || values[index - 1]! <= value);
const getNames = (candidates: Candidate[]) => candidates.map(({ target }) => target.name);

test('the order holds each node once, by rank, with the canary and then the shortest drain first, unless one would delay the end', async () => {
  const property = fc.property(
    nodeDescriptions,
    fc.integer({ min: 1, max: 4 }),
    fc.boolean(),
    (nodes, slotCount, isRollingBack) => {
      const candidates = nodes.map(createCandidate);
      const order = sortCandidates(candidates, slotCount, isRollingBack);
      assert.equal(`${getNames(order).sort()}`, `${getNames(candidates)}`);
      assert.equal(
        `${getNames(sortCandidates(candidates.toReversed(), slotCount, isRollingBack))}`,
        `${getNames(order)}`,
      );

      const getCategory = ({ category }: any) => (category === 'unhealthy' && !isRollingBack ? 'ordinary' : category);
      assert.ok(isSorted(order.map((item) => CATEGORIES.indexOf(getCategory(item)))), 'ranks');
      const seconds = order.filter((item) => getCategory(item) === 'ordinary').map(({ target }) => target.drainSeconds);
      const [canary, ...rest] = seconds.filter(Boolean);
      assert.ok(!canary || (seconds[0] === canary && rest.every((other) => other >= canary)), 'the canary');
      const secondsPerSlot = rest.reduce((sum, item) => sum + item, 0) / slotCount;
      const slowest = Math.max(...rest);
      if (slotCount === 1) assert.ok(isSorted(rest), 'the shortest drain first');
      else if (slowest >= secondsPerSlot)
        assert.ok(rest.indexOf(slowest) <= 1, 'a node that bounds the rollout starts immediately');
    },
  );
  await fc.assert(property, RUN_PARAMETERS);
});

test('slow nodes whose replicas must move one after another start before faster ones', () => {
  const candidates = [1, 5, 5, 5, 9, 9].map((seconds, index) =>
    createCandidate({ category: 'ordinary', seconds }, index),
  );
  expect(getNames(sortCandidates(candidates, 3, false))).toEqual(['n0', 'n1', 'n2', 'n4', 'n5', 'n3']);
  for (const { prediction } of candidates.slice(4)) prediction.secondsByWorkload.set('db', 9);
  expect(getNames(sortCandidates(candidates, 3, false)).slice(0, 3)).toEqual(['n0', 'n1', 'n4']);
});

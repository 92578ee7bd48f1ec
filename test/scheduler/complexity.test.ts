import { expect, test } from 'vitest';
import { createShapeInput, planSnapshot, SHAPES } from '../../bench/planning-shapes.ts';
import type { Kind } from '../../src/model/kinds.ts';
import { createSnapshot } from '../../src/model/snapshot.ts';
import type { Table } from '../../src/model/table.ts';
import { createCachedObject } from '../support/snapshot.ts';

/** Counts the property reads of cached objects and of their labels while planning, as a deterministic measure of work. */
function countReads(shapeName: string, nodeCount: number): number {
  let readCount = 0;
  const instrument = (object: object): object =>
    new Proxy(object, {
      get(target, key) {
        readCount++;
        return Reflect.get(target, key);
      },
    });
  const { cluster, spec } = createShapeInput(SHAPES[shapeName]!, nodeCount);
  const snapshot = createSnapshot();
  for (const [kind, objects] of Object.entries(cluster) as [Kind, object[]][]) {
    for (const raw of objects) {
      const object: any = createCachedObject(kind, raw);
      (snapshot[kind] as Table<any>).put(instrument({ ...object, labels: instrument({ ...object.labels }) }));
    }
  }
  readCount = 0;
  const { nodes, blockers } = planSnapshot(snapshot, spec);
  expect(blockers).toEqual([]);
  expect(nodes.filter(({ pods, handovers }) => handovers > 0 && handovers === pods)).toHaveLength(nodeCount);
  return readCount;
}

test.each(Object.keys(SHAPES))('planning 10 times the input takes at most 12 times the reads: %s', (shapeName) => {
  expect(countReads(shapeName, 50) / countReads(shapeName, 5)).toBeLessThanOrEqual(12);
});

import assert from 'node:assert/strict';
import * as fc from 'fast-check';
import { test } from 'vitest';
import { projectSchedule, type Work } from '../../src/scheduler/estimate.ts';
import type { Limits } from '../../src/scheduler/limits.ts';
import { nodes, poolSettings, RUN_PARAMETERS } from './arbitraries.ts';

const workFields = fc.record({
  nodes,
  boot: fc.constantFrom(1, 20, 120),
  stop: fc.constantFrom(0, 6),
  canary: fc.constantFrom({ nodes: 0, soak: 0 }, { nodes: 1, soak: 0 }, { nodes: 2, soak: 30 }),
});

/** No schedule within `limits` is shorter. */
function getLowerBound({ nodes, boot }: Work, { maxParallel, maxSurge, maxUnavailable }: Limits) {
  const durations = nodes.map(({ seconds }) => seconds);
  const drainSeconds = Math.max(...durations, durations.reduce((a, b) => a + b) / maxParallel);
  return Math.max(
    boot + (maxSurge > 0 ? drainSeconds : 0),
    drainSeconds,
    boot * Math.ceil(nodes.length / (maxSurge + maxUnavailable)),
  );
}

test('the estimate is never below the lower bound or above the serial duration, and more work never shortens it', async () => {
  const property = fc.property(poolSettings, workFields, ({ mode, limits }, fields) => {
    const work = { mode, ...fields };
    const { seconds } = projectSchedule(work, limits);
    const serialSeconds = work.nodes.reduce((sum, node) => sum + node.seconds + work.boot + work.stop, 0);
    assert.ok(seconds >= getLowerBound(work, limits), 'below the lower bound');
    assert.ok(seconds <= serialSeconds + work.canary.nodes * work.canary.soak, 'above the serial duration');
    assert.ok(projectSchedule({ ...work, nodes: work.nodes.slice(0, -1) }, limits).seconds <= seconds, 'one more node');
    assert.ok(projectSchedule({ ...work, boot: work.boot * 2 }, limits).seconds >= seconds, 'slower boots');
  });
  await fc.assert(property, RUN_PARAMETERS);
});

test('doubling the limits never lengthens the estimate', async () => {
  const property = fc.property(poolSettings, workFields, ({ mode, limits }, fields) => {
    const { maxParallel, maxSurge, maxUnavailable } = limits;
    const doubled = { maxParallel: 2 * maxParallel, maxSurge: 2 * maxSurge, maxUnavailable: 2 * maxUnavailable };
    return (
      projectSchedule({ mode, ...fields }, doubled).seconds <= projectSchedule({ mode, ...fields }, limits).seconds
    );
  });
  await fc.assert(property, RUN_PARAMETERS);
});

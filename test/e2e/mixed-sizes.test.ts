import { expect, test } from 'vitest';
import { createDeployment, expectSafe, useSandbox } from '../support/index.ts';
import { createEngine, getBlockerReasons } from './harness.ts';

const openSandbox = useSandbox();
const LARGE_NODE = { allocatable: { cpu: '16' } };
const createLargeWorkload = () => createDeployment('large', { on: ['node-1'], cpu: '12' });

test('the replacement of a large node is not modelled on a small up-to-date node of a mixed pool', async () => {
  const sandbox = await openSandbox({
    nodes: [{ ...LARGE_NODE, zone: 'a' }, { zone: 'b' }, { zone: 'b', version: 'v2' }],
    workloads: [createLargeWorkload()],
  });
  sandbox.fleet.onLaunch = (machine) => void Object.assign(machine, machine.zone === 'a' && LARGE_NODE);
  const engine = await createEngine(sandbox, { maxSurge: 1, canary: { nodes: 0, soak: '0s' } });
  expect(getBlockerReasons(await engine.planRollout())).toEqual([]);
  expect((await engine.run()).state).toBe('done');
  await expectSafe(sandbox);
});

test('a pool of one size whose new machines are smaller is still reported as no-room', async () => {
  const sandbox = await openSandbox({
    nodes: [LARGE_NODE, LARGE_NODE, { version: 'v2' }],
    workloads: [createLargeWorkload()],
  });
  expect(getBlockerReasons(await (await createEngine(sandbox, { maxSurge: 1 })).planRollout())).toEqual(['no-room']);
});

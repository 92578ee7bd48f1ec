import { expect, test } from 'vitest';
import { parseRollout, runRollout } from '../../index.ts';
import { getCurrentLeader } from '../../src/cluster/lease.ts';
import { createEngine } from '../e2e/harness.ts';
import { createDeployment, expectSafe, useSandbox, waitUntil } from '../support/index.ts';

const open = useSandbox();

test('rollouts that wait for another or for a window leave the Lease to the one that has work', async () => {
  const sandbox = await open({
    nodes: ['workers', 'batch', 'night'].map((pool) => ({ pool })),
    workloads: [createDeployment('web', { replicas: 3 })],
  });
  const getPoolSettings = (pool: string) => ({
    name: pool,
    canary: { soak: '0s' },
    nodes: { selector: `pool=${pool}` },
    provider: { type: 'webhook', url: `${sandbox.provider.url}/pools/${pool}` },
  });
  const engine = await createEngine(sandbox);
  let clock = Date.parse('2030-01-01T12:00:00Z');
  const window = { cron: '0 2 * * *', duration: '4h', timezone: 'UTC' };
  const stopping = new AbortController();
  sandbox.onStop(() => stopping.abort());
  const night = runRollout(engine.cluster, parseRollout({ ...getPoolSettings('night'), window }), {
    now: () => clock,
    signal: stopping.signal,
  });
  await waitUntil(() => getCurrentLeader(engine.cluster));
  const batch = engine.run({ ...getPoolSettings('batch'), after: ['workers'] });
  await engine.waitForEvent({ rollout: 'batch', reason: 'queued' });

  expect((await engine.run()).state).toBe('done');
  expect((await batch).state).toBe('done');
  expect(sandbox.fleet.listOutdated().map(({ pool }) => pool)).toEqual(['night']);
  clock = Date.parse('2030-01-02T02:00:01Z');
  expect((await night).state).toBe('done');
  await expectSafe(sandbox);
});

import { expect, test } from 'vitest';
import { renderList } from '../../cli/render/list.ts';
import { runNoderoll, startRolloutCli, useSandbox, waitUntil } from '../support/index.ts';
import { STATUS, VIEW } from './documents.ts';

const openSandbox = useSandbox();

test.each([
  [{}, 'running (no process)'],
  [{ state: 'aborted', pending: 'rollback' }, 'aborted (rollback requested, no process)'],
  [{ state: 'queued' }, 'queued'],
  [{ state: 'stopped' }, 'stopped'],
] as const)('with no process, %j is listed as "%s" with no remaining time', (overrides, expectedState) => {
  const [, row] = renderList([{ ...STATUS, ...overrides, unattended: true }], VIEW);
  expect(row!.split(/ {2,}/)).toEqual(['workers', expectedState, '1/3', '1', '-', '15m']);
});

test('list agrees with status on whether a process is running a rollout', async () => {
  const sandbox = await openSandbox({ nodes: 1 });
  const runJsonCommand = async (command: string) => (await runNoderoll(sandbox, [command, '-o', 'json'])).json;
  let launched = false;
  sandbox.fleet.onLaunch = (machine) => {
    machine.neverJoins = true;
    launched = true;
  };
  // A long Lease duration, so that a slow renewal is not mistaken for a process exit.
  const run = startRolloutCli(sandbox, {}, { NODEROLL_LEASE_SECONDS: '600' });
  await waitUntil(() => launched, 'a launch');
  const [attended] = (await runJsonCommand('list')).rollouts;
  expect([attended.state, attended.unattended]).toEqual(['running', undefined]);

  run.kill();
  await run.done;
  // The holder's exit is detectable only on Linux. Elsewhere the Lease would have to expire.
  if (process.platform !== 'linux') await sandbox.kubectl('delete', 'lease', 'noderoll', '--namespace', 'kube-system');
  const unattended = { state: 'running', unattended: true };
  expect([await runJsonCommand('status'), ...(await runJsonCommand('list')).rollouts]).toMatchObject([
    unattended,
    unattended,
  ]);
  expect((await runNoderoll(sandbox, ['list'])).stdout).toContain('running (no process)');
});

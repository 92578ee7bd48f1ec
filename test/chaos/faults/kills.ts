import assert from 'node:assert/strict';
import { runNoderoll } from '../../../sandbox/command-line.ts';
import { type ChaosTestRun, type HookPhase, killProcess, type Scenario } from '../test-run.ts';
import { MIN_WRITE_COUNTS, type Write } from '../writes.ts';
import { blockHandovers } from './handovers.ts';

/** SIGKILL may have been sent before the record was created, or after the last node was replaced. */
async function abortIfStarted(testRun: ChaosTestRun): Promise<void> {
  const { rollouts } = (await runNoderoll(testRun.sandbox, ['list', '--output', 'json'])).json;
  if (rollouts.length > 0 && rollouts[0].state !== 'done') return testRun.expectAborted();
  testRun.wasAborted = rollouts.length === 0;
  assert.equal((await testRun.startCommand('abort').done).status, 2);
}

function createKillScenario(write: Write, phase: HookPhase, recovery: 'rerun' | 'abort'): Scenario {
  return {
    name: `SIGKILL ${phase} ${write}, then ${recovery}`,
    keepsNodes: write === 'node-delete',
    async run(testRun) {
      // Only an interrupted handover reattaches its pod.
      const unblockHandovers = write === 'reattach' ? blockHandovers(testRun) : undefined;
      const run = testRun.startCommand();
      if (unblockHandovers) await testRun.interceptWrite(run, 'after', 'detach', () => run.kill('SIGTERM'), 1);
      await testRun.interceptWrite(run, phase, write, () => killProcess(run));
      if (recovery === 'abort') return abortIfStarted(testRun);
      await unblockHandovers?.();
      await testRun.expectDone();
    },
  };
}

export const KILL_FAULTS: Scenario[] = (Object.keys(MIN_WRITE_COUNTS) as Write[]).flatMap((write) =>
  (['before', 'after'] as const).flatMap((phase) => [
    createKillScenario(write, phase, 'rerun'),
    createKillScenario(write, phase, 'abort'),
  ]),
);

KILL_FAULTS.push({
  name: 'SIGKILL of the run, and of the abort too',
  async run(testRun) {
    const run = testRun.startCommand();
    await testRun.interceptMidRollout(run, () => killProcess(run));
    const first = testRun.startCommand('abort');
    await testRun.interceptWrite(
      first,
      testRun.random.pickOne(['before', 'after']),
      'record',
      () => killProcess(first),
      testRun.random.nextInt(2, 4),
    );
    await testRun.expectAborted();
  },
});

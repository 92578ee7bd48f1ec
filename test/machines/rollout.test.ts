import { expect, test } from 'vitest';
import { isInactive, isPaused, isRollingBack, type RolloutMachineState } from '../../machines/phases.ts';
import { advanceRollout, rolloutMachine } from '../../machines/rollout.ts';
import { buildStateGraph, listPhases } from './state-graph.ts';

const initial: RolloutMachineState = { phase: 'queued', execution: 'enabled', direction: 'forward' };
const { states, edges, findStatesNotReaching } = buildStateGraph(initial, rolloutMachine.events, advanceRollout);

test('every phase of a rollout can be reached', () => {
  expect(listPhases(states)).toEqual(Object.keys(rolloutMachine.states.phase!.states).sort());
});

test('an abort ends every rollout that is not done', () => {
  expect(listPhases(findStatesNotReaching(['aborted'], ['ABORT', 'CLEANED_UP']))).toEqual(['done']);
});

test('every rollout that is not aborted can finish', () => {
  const signals = ['START', 'RESUME', 'RETRY', 'FINISH', 'CLEANED_UP'];
  expect(listPhases(findStatesNotReaching(['done'], signals))).toEqual(['aborted', 'aborting']);
});

test('a rollout becomes inactive only through a clean-up, and is never paused during an abort', () => {
  const endings = edges.filter(({ from, to }) => isInactive(to.phase) && from.phase !== to.phase);
  expect(listPhases(endings.map(({ from }) => from))).toEqual(['aborting', 'finishing', 'stopping']);
  expect(states.filter((state) => state.phase === 'aborting' && isPaused(state))).toEqual([]);
});

test('a rollback is requested only during an abort, and is not itself rolled back', () => {
  expect(listPhases(states.filter(({ direction }) => direction === 'rollbackRequested'))).toEqual(['aborting']);
  const rollbacks = states.filter(isRollingBack);
  expect(rollbacks).not.toEqual([]);
  expect(rollbacks.filter((state) => advanceRollout(state, 'ROLLBACK'))).toEqual([]);
});

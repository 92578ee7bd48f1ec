import { expect, test } from 'vitest';
import {
  advanceLaunch,
  isLaunchAccepted,
  isLaunchFailed,
  isLaunchReady,
  type LaunchState,
  launchMachine,
} from '../../machines/launch.ts';
import { buildStateGraph } from './state-graph.ts';

const initial: LaunchState = { phase: 'requested', retention: 'active' };
const { states, edges } = buildStateGraph(initial, launchMachine.events, advanceLaunch);

test('a failed launch stays failed', () => {
  expect(states.filter(isLaunchFailed)).not.toEqual([]);
  expect(edges.filter(({ from, to }) => isLaunchFailed(from) && !isLaunchFailed(to))).toEqual([]);
});

test('a launch is Ready only after the provider has accepted it', () => {
  expect(edges.filter(({ from, to }) => isLaunchReady(to) && !isLaunchAccepted(from))).toEqual([]);
});

test('a launch can be terminated in every state', () => {
  expect(states.filter((state) => (advanceLaunch(state, 'TERMINATE') ?? state).retention !== 'terminating')).toEqual(
    [],
  );
});

import { createMachine } from 'xstate';
import { applyEvent } from './statechart.ts';

export interface LaunchState {
  phase: 'requested' | 'accepted' | 'ready' | 'verified' | 'rejected' | 'failed';
  retention: 'active' | 'terminating' | 'retained';
}

export type LaunchSignal = 'ACCEPT' | 'READY' | 'UNREADY' | 'VERIFY' | 'FAIL' | 'TERMINATE' | 'RETAIN' | 'REACTIVATE';

/** The lifecycle of a new machine, until it has replaced an old one or is terminated. */
export const launchMachine = createMachine({
  id: 'launch',
  type: 'parallel',
  types: { events: {} as { type: LaunchSignal } },
  states: {
    phase: {
      initial: 'requested',
      states: {
        requested: { on: { ACCEPT: 'accepted', FAIL: 'rejected' } },
        accepted: { on: { READY: 'ready', VERIFY: 'verified', FAIL: 'failed' } },
        // The Node is Ready, and may still have start-up taints or unready DaemonSet pods.
        ready: { on: { UNREADY: 'accepted', VERIFY: 'verified', FAIL: 'failed' } },
        verified: { on: { UNREADY: 'accepted', READY: 'ready', FAIL: 'failed' } },
        // Clean-up repeats the request, to learn whether it created a machine.
        rejected: { on: { ACCEPT: 'failed' } },
        failed: {},
      },
    },
    retention: {
      initial: 'active',
      states: {
        active: { on: { TERMINATE: 'terminating' } },
        terminating: { on: { RETAIN: 'retained' } },
        // The machine holds pods or data, so this clean-up leaves it running.
        retained: { on: { TERMINATE: 'terminating', REACTIVATE: 'active' } },
      },
    },
  },
});

export function advanceLaunch({ phase, retention }: LaunchState, type: LaunchSignal): LaunchState | undefined {
  return applyEvent(launchMachine, { phase, retention }, { type })?.value;
}

export const isLaunchAccepted = ({ phase }: LaunchState): boolean => phase !== 'requested' && phase !== 'rejected';
export const isLaunchReady = (launch?: LaunchState): boolean => launch?.phase === 'ready' || isLaunchVerified(launch);
export const isLaunchVerified = (launch?: LaunchState): boolean => launch?.phase === 'verified';
export const isLaunchFailed = (launch?: LaunchState): boolean =>
  launch?.phase === 'failed' || launch?.phase === 'rejected';
export const isLaunchTerminating = ({ retention }: LaunchState): boolean => retention === 'terminating';
export const isLaunchRetained = ({ retention }: LaunchState): boolean => retention === 'retained';

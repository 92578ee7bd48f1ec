export const NODE_PHASES = [
  'pending',
  'cordon',
  'drain',
  'wait-rescheduled',
  'replace',
  'verify',
  'release',
  'done',
  'set-aside',
  'gone',
  'released',
] as const;

export type NodePhase = (typeof NODE_PHASES)[number];

export const ROLLOUT_STATES = ['queued', 'running', 'paused', 'stopped', 'done', 'aborted'] as const;

export type RolloutState = (typeof ROLLOUT_STATES)[number];

/** Nothing happens in these states until a user sends a command. */
export function isInactive(state: RolloutState | RolloutPhase): boolean {
  return state === 'stopped' || isTerminal(state);
}

export function isTerminal(state: RolloutState | RolloutPhase): boolean {
  return state === 'done' || state === 'aborted';
}

type CleanUpPhase = 'closing' | 'stopping' | 'finishing' | 'aborting';

/** Users see each phase as one of `ROLLOUT_STATES`. */
export type RolloutPhase = Exclude<RolloutState, 'paused'> | CleanUpPhase;

/** The state of each parallel region of `rolloutMachine`. */
export interface RolloutMachineState {
  phase: RolloutPhase;
  execution: 'enabled' | 'paused';
  direction: 'forward' | 'rollbackRequested' | 'backward';
}

export function isCleaningUp(phase: RolloutPhase): phase is CleanUpPhase {
  return phase === 'closing' || phase === 'stopping' || phase === 'finishing' || phase === 'aborting';
}

export const isPaused = ({ execution }: RolloutMachineState): boolean => execution === 'paused';
export const isRollingBack = ({ direction }: RolloutMachineState): boolean => direction === 'backward';

export function getRolloutState(machine: RolloutMachineState): RolloutState {
  const { phase } = machine;
  if (isPaused(machine) && !isInactive(phase)) return 'paused';
  return isCleaningUp(phase) ? 'running' : phase;
}

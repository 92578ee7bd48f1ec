import { createMachine, not } from 'xstate';
import type { RolloutMachineState } from './phases.ts';
import { applyEvent, isIn } from './statechart.ts';

export type RolloutSignal =
  | 'START'
  | 'PAUSE'
  | 'RESUME'
  | 'CLOSE'
  | 'STOP'
  | 'FINISH'
  | 'ABORT'
  | 'ROLLBACK'
  | 'RETRY'
  | 'CLEANED_UP'
  | 'REVERSED';

const isActive = isIn('phase', 'queued', 'running', 'closing', 'stopping', 'finishing');
const isAborting = isIn('phase', 'aborting');
const canRollBack = not(isIn('direction', 'backward')) as () => boolean;

const ROLLBACK = { guard: canRollBack, target: 'aborting' } as const;
const UNDO = { ABORT: 'aborting', ROLLBACK } as const;

/** The lifecycle of a rollout. Every exit from `running` cleans up first, so an inactive rollout leaves nothing behind. */
export const rolloutMachine = createMachine({
  id: 'rollout',
  type: 'parallel',
  types: { events: {} as { type: RolloutSignal } },
  states: {
    phase: {
      initial: 'queued',
      states: {
        queued: { on: { ...UNDO, START: 'running', STOP: 'stopping' } },
        running: { on: { ...UNDO, CLOSE: 'closing', STOP: 'stopping', FINISH: 'finishing' } },
        closing: { on: { ...UNDO, CLEANED_UP: 'queued', STOP: 'stopping' } },
        stopping: { on: { ...UNDO, CLEANED_UP: 'stopped' } },
        finishing: { on: { ...UNDO, CLEANED_UP: 'done', STOP: 'stopping' } },
        aborting: {
          on: {
            REVERSED: { guard: isIn('direction', 'rollbackRequested'), target: 'queued' },
            CLEANED_UP: 'aborted',
            STOP: 'stopped',
          },
        },
        stopped: { on: { ...UNDO, RETRY: 'queued' } },
        done: { on: { ROLLBACK } },
        aborted: { on: { ROLLBACK } },
      },
    },
    execution: {
      initial: 'enabled',
      states: {
        enabled: { on: { PAUSE: { guard: isActive, target: 'paused' } } },
        paused: {
          on: {
            RESUME: 'enabled',
            ABORT: 'enabled',
            ROLLBACK: { guard: canRollBack, target: 'enabled' },
            RETRY: { guard: isIn('phase', 'stopped'), target: 'enabled' },
          },
        },
      },
    },
    // A rollback is an abort, followed by a rollout to the earlier version.
    direction: {
      initial: 'forward',
      states: {
        forward: { on: { ROLLBACK: 'rollbackRequested' } },
        rollbackRequested: {
          on: {
            REVERSED: { guard: isAborting, target: 'backward' },
            ABORT: 'forward',
            CLEANED_UP: 'forward',
            STOP: 'forward',
          },
        },
        backward: {},
      },
    },
  },
});

export function advanceRollout(state: RolloutMachineState, type: RolloutSignal): RolloutMachineState | undefined {
  const { phase, execution, direction } = state;
  return applyEvent(rolloutMachine, { phase, execution, direction }, { type })?.value;
}

type CommandType = 'pause' | 'resume' | 'retry' | 'abort' | 'rollback';

/** Resuming a stopped rollout retries it. */
export function getCommandSignal({ phase }: RolloutMachineState, type: CommandType): Uppercase<CommandType> {
  return type === 'resume' && phase === 'stopped' ? 'RETRY' : (type.toUpperCase() as Uppercase<CommandType>);
}

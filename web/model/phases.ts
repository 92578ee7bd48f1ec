import type { NodePhase } from '../../machines/phases.ts';
import type { NodeStatus } from '../../src/control/status.ts';

export const PHASE_LABELS: Record<NodePhase, string> = {
  pending: 'Pending',
  cordon: 'Cordoning',
  drain: 'Draining',
  'wait-rescheduled': 'Waiting for pods',
  replace: 'Replacing',
  verify: 'Verifying',
  release: 'Releasing',
  done: 'Done',
  'set-aside': 'Deferred',
  gone: 'Removed',
  released: 'Released',
};

/** The map's node styles. Each covers several phases, so that there are few colours to distinguish. */
export const DISPLAY_STATE_LABELS = {
  blocked: 'Blocked',
  deferred: 'Deferred',
  draining: 'Draining',
  settling: 'Waiting for pods',
  replacing: 'Replacing',
  done: 'Done',
  pending: 'Not started',
} as const;

export type DisplayState = keyof typeof DISPLAY_STATE_LABELS;

export const PHASE_DISPLAY_STATES: Record<NodePhase, DisplayState> = {
  pending: 'pending',
  cordon: 'draining',
  drain: 'draining',
  'wait-rescheduled': 'settling',
  replace: 'replacing',
  verify: 'replacing',
  release: 'deferred',
  done: 'done',
  'set-aside': 'deferred',
  gone: 'done',
  released: 'pending',
};

export function isInProgress(phase: NodePhase): boolean {
  return ['draining', 'settling', 'replacing'].includes(PHASE_DISPLAY_STATES[phase]);
}

export function canBeSkipped(node: NodeStatus): boolean {
  return ['pending', 'cordon', 'drain', 'wait-rescheduled'].includes(node.phase);
}

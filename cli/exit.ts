import type { RolloutStatus } from '../src/control/status.ts';

export const EXIT = { ok: 0, failed: 1, badInput: 2, workLeft: 3 } as const;

export const EXIT_HELP = `
Exit status:
  0  success, or no outdated nodes
  1  failure
  2  invalid input; nothing was changed
  3  stopped safely with work remaining, or the plan has a blocker`;

/** The exit status after waiting for a rollout. An abort or rollback leaves nodes outdated, so gives `workLeft`. */
export function getExitCode(status: RolloutStatus): number {
  return status.state === 'done' && !status.rollingBack ? EXIT.ok : EXIT.workLeft;
}

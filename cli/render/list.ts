import { isTerminal } from '../../machines/phases.ts';
import { renderBlockerDetails } from './blocker.ts';
import { formatAge, joinSections, renderTable, renderTruncated } from './layout.ts';
import { sanitizeValue } from './printable.ts';
import { formatRemainingTime, formatState, lacksProcess, type ObservedStatus } from './status.ts';
import type { View } from './view.ts';

/** A server adds `cluster`, and truncates `blockers`; `blockerCount` is the total. */
type ListedRollout = ObservedStatus & { cluster?: string; blockerCount?: number };

/** Sorts non-terminal rollouts first, then by `createdAt` descending. */
export function renderList(rollouts: ListedRollout[], view: View): string[] {
  const sorted = rollouts.toSorted(
    (a, b) =>
      Number(isTerminal(a.state)) - Number(isTerminal(b.state)) || Date.parse(b.createdAt) - Date.parse(a.createdAt),
  );
  const createRow = (status: ListedRollout): string[] => [
    sanitizeValue(status.name),
    sanitizeValue(status.cluster ?? ''),
    formatState(status, view, lacksProcess(status) ? 'no process' : undefined),
    `${status.progress.done}/${status.progress.total}`,
    status.blockers.length > 0 ? view.colors.red(status.blockerCount ?? status.blockers.length) : '0',
    formatRemainingTime(status) || '-',
    formatAge(status.createdAt, view),
  ];
  // These blockers persist after the process exits and need a manual fix, so they are shown in full.
  const details = sorted.flatMap(({ blockers }) =>
    sanitizeValue(blockers.filter(({ reason }) => reason === 'detached-pod' || reason === 'invalid-record')),
  );
  const rows = renderTruncated(sorted, view, (shown) =>
    renderTable(['NAME', 'CLUSTER', 'STATE', 'NODES', 'BLOCKERS', 'REMAINING', 'AGE'], shown.map(createRow), view),
  );
  return joinSections(
    rows,
    renderTruncated(details, view, (shown) => shown.flatMap((blocker) => renderBlockerDetails(blocker, view))),
  );
}

import wrapAnsi from 'wrap-ansi';
import type { RolloutStatus } from '../../src/control/status.ts';
import { renderBlockers, renderWaits } from './blocker.ts';
import { joinSections } from './layout.ts';
import { sanitizeValue } from './printable.ts';
import { isNodeInProgress, renderNodeTable, renderSummary, renderSurgeMachineTable } from './status.ts';
import type { View } from './view.ts';

/** Renders a frame of the live view. Truncates lists to fit `height`, since scrolled lines cannot be redrawn. */
export function renderFrame(rawStatus: RolloutStatus, view: View, height: number): string[] {
  const blockedNodes = new Set(rawStatus.blockers.map(({ node }) => node));
  const status = sanitizeValue({
    ...rawStatus,
    nodes: rawStatus.nodes.filter((node) => isNodeInProgress(node) || blockedNodes.has(node.name)),
  });
  const summary = renderSummary({ ...status, nodes: rawStatus.nodes }, view);
  let lines: string[] = [];
  for (const maxRows of [10, 5, 3, 2, 1]) {
    const truncatedView = { ...view, maxRows };
    const frame = joinSections(
      summary,
      renderBlockers(status.blockers, status, truncatedView),
      renderNodeTable(status.nodes.filter(isNodeInProgress), truncatedView),
      renderSurgeMachineTable(status, truncatedView),
      renderWaits(status.waits, truncatedView),
    );
    lines = ['', ...frame].flatMap((line) => wrapAnsi(line, view.width, { hard: true, trim: false }).split('\n'));
    if (lines.length <= height) break;
  }
  return lines.slice(0, Math.max(height, 2));
}

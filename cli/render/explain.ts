import type { RolloutStatus } from '../../src/control/status.ts';
import { renderBlockers } from './blocker.ts';
import { joinSections } from './layout.ts';
import { sanitizeValue } from './printable.ts';
import { renderHeadline, renderNodeTable } from './status.ts';
import type { View } from './view.ts';

/** Keeps `node`, its blockers and waits, and those that apply to the whole rollout. */
export function filterStatusByNode(node: string, status: RolloutStatus): RolloutStatus {
  const appliesToNode = (blocker: { node?: string }): boolean => (blocker.node ?? node) === node;
  return {
    ...status,
    nodes: status.nodes.filter(({ name }) => name === node),
    blockers: status.blockers.filter(appliesToNode),
    waits: status.waits.filter(appliesToNode),
  };
}

export function renderExplanation(rawStatus: RolloutStatus, view: View, isSingleNode: boolean): string[] {
  const status = sanitizeValue(rawStatus);
  return joinSections(
    [renderHeadline(status, view)],
    isSingleNode ? renderNodeTable(status.nodes, view) : [],
    status.blockers.length > 0 ? renderBlockers(status.blockers, status, view) : ['No blockers.'],
    renderBlockers(status.waits, status, view),
  );
}

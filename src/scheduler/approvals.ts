import { isOrdinaryWait } from '../../machines/blocker.ts';
import { isLaunchReady } from '../../machines/launch.ts';
import { isApproved, isCommitted } from '../../machines/node.ts';
import type { ActiveNode, Launch } from '../model/state.ts';
import type { StateEvent } from '../model/state-events.ts';
import type { PoolState } from './pool-state.ts';
import {
  assignLaunches,
  canReplaceNode,
  findNextApproval,
  getRemainingSurge,
  getRemainingUnavailable,
  getReplacementLaunch,
  getUnassignedLaunches,
  getUnassignedNodes,
} from './pool-state.ts';

function approveNode(node: ActiveNode, launch: Launch | undefined): StateEvent {
  const requiresReadyReplacement = isLaunchReady(launch) && !node.context.isLost;
  return { type: 'node-approved', name: node.name, launchKey: launch?.key, requiresReadyReplacement };
}

/** Withdraws approvals whose replacement is no longer Ready, or else approves the next node that the pool can spare. */
export function approveReplacements(state: PoolState): StateEvent[] {
  const fields = { requiresReadyReplacement: false, replacementLaunchKey: undefined };
  const withdrawals = state.active
    .filter(
      (node) =>
        node.requiresReadyReplacement && !isCommitted(node) && !isLaunchReady(getReplacementLaunch(state, node)),
    )
    .map(({ name }): StateEvent => ({ type: 'node-signalled', name, signal: 'WITHDRAW_APPROVAL', fields }));
  const next = withdrawals.length === 0 && findNextApproval(state, assignLaunches(state));
  return next ? [approveNode(next.node, next.launch)] : withdrawals;
}

export const isAwaitingApproval = (node: ActiveNode): boolean => node.phase === 'replace' && !isApproved(node);

/**
 * Resolves a deadlock in which `maxSurge` is exhausted and every surge machine is assigned to a node that cannot
 * proceed. Assigns one to a drained node, ignoring its zone.
 */
export function resolveZoneDeadlock(state: PoolState): StateEvent[] {
  const isBlocked = (node: ActiveNode): boolean => !isApproved(node) && !node.blockers.every(isOrdinaryWait);
  const node = getUnassignedNodes(state).find(isAwaitingApproval);
  const launches = getUnassignedLaunches(state);
  const isDeadlocked =
    getRemainingSurge(state) <= 0 &&
    getRemainingUnavailable(state) >= 0 &&
    state.active.every((one) => isAwaitingApproval(one) || isBlocked(one));
  const areUsable = launches.length > 0 && launches.every((launch) => canReplaceNode(state, launch));
  return node && isDeadlocked && areUsable ? [approveNode(node, launches[0])] : [];
}

import type { Pod } from '../model/pod.ts';
import type { Snapshot } from '../model/snapshot.ts';
import type { WorkloadRule } from '../model/spec.ts';
import type { WorkloadRef } from '../model/state.ts';
import { resolveAmount } from '../spec/amount.ts';
import { getStrategy } from '../workloads/registry.ts';
import { getPodBudgets, getRequiredHealthyCount } from './budgets.ts';

/** The part of `DisruptionTracker` that limits are computed from. */
interface ReplicaCounts {
  snapshot: Snapshot;
  getDesiredReplicas(workload: WorkloadRef): number;
}

/** If so, pods are evicted one at a time, since a second eviction would only prolong the unavailability. */
export function createsPodsInOrder(snapshot: Snapshot, workload: WorkloadRef): boolean {
  return getStrategy(workload).getFirstOrdinal(snapshot, workload) !== undefined;
}

/** Returns the limit of `rule`, or else none if `pod` has a PDB, or else the default for the kind of `workload`. */
export function getMaxUnavailable(
  tracker: ReplicaCounts,
  pod: Pod,
  workload: WorkloadRef,
  rule: WorkloadRule = {},
): number {
  const desiredReplicas = tracker.getDesiredReplicas(workload);
  if (rule.maxUnavailable !== undefined)
    return Math.max(1, resolveAmount(rule.maxUnavailable, desiredReplicas, Math.floor));
  if (rule.settle) return 1;
  if (getPodBudgets(tracker.snapshot, pod).length > 0) return Infinity;
  return getStrategy(workload).getDefaultMaxUnavailable(desiredReplicas);
}

/** Returns how many concurrent disruptions would be admitted if every replica of `workload` were available. */
export function getAllowedDisruptions(
  tracker: ReplicaCounts,
  pod: Pod,
  workload: WorkloadRef,
  rule?: WorkloadRule,
): number {
  const { snapshot } = tracker;
  const budgetLimits = getPodBudgets(snapshot, pod).map(
    (budget) => budget.expectedPods - getRequiredHealthyCount(budget),
  );
  const limit = createsPodsInOrder(snapshot, workload) ? 1 : getMaxUnavailable(tracker, pod, workload, rule);
  return Math.max(0, Math.min(tracker.getDesiredReplicas(workload) - 1, limit, ...budgetLimits));
}

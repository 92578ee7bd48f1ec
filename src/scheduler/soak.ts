import { TIMESTAMP_RESOLUTION_MS } from '../model/object.ts';
import type { Pod } from '../model/pod.ts';
import { isLive } from '../model/pod.ts';
import type { ActiveNode } from '../model/state.ts';
import type { RolloutView } from '../model/view.ts';
import { findTargetedNode, isUpToDateNode } from '../model/view.ts';
import { getWorkloadPods } from '../workloads/workload.ts';

/** How far the API server's clock may be behind the leader's. */
const CLOCK_SKEW_MS = 30_000;

/** How much later the deadlines of a canary node are, since the soak counts against no timeout. */
export function getSoakAllowanceMs({ spec }: RolloutView, node: ActiveNode | undefined): number {
  return node?.isCanary && spec.canary.soak > 0 ? spec.canary.soak + TIMESTAMP_RESOLUTION_MS : 0;
}

/** When a Ready pod will have run on a new machine for `canary.soak`. 0 for a pod on any other machine. */
export function getSoakEnd(view: RolloutView, pod: Pod): number {
  const mayBeNew = view.pools.some(({ listedAt }) => listedAt === 0) && !findTargetedNode(view, pod.nodeName ?? '');
  return mayBeNew || isUpToDateNode(view, pod.nodeName)
    ? (pod.readySince ?? 0) + TIMESTAMP_RESOLUTION_MS + view.spec.canary.soak
    : 0;
}

/** For each of `node.affectedWorkloads`, the pods that have started on new machines since the drain began. */
export function getMovedPods(view: RolloutView, { affectedWorkloads, startedAt }: ActiveNode): Pod[][] {
  const isMoved = (pod: Pod): boolean =>
    isLive(pod) &&
    isUpToDateNode(view, pod.nodeName) &&
    pod.createdAt >= startedAt - TIMESTAMP_RESOLUTION_MS - CLOCK_SKEW_MS;
  return affectedWorkloads.map(({ workload }) => getWorkloadPods(view.snapshot, workload).filter(isMoved));
}

import type { Condition } from '../../machines/blocker.ts';
import { isRescheduled } from '../../machines/node.ts';
import type { Node } from '../model/node.ts';
import { getNamespacedName } from '../model/object.ts';
import type { Pod } from '../model/pod.ts';
import { isDaemonOrMirrorPod, isLive, isReady } from '../model/pod.ts';
import { findActiveNode, getNodePhase, shortenUid } from '../model/record.ts';
import type { DisruptionReservation } from '../model/state.ts';
import type { RolloutView, Wait } from '../model/view.ts';
import { findTargetedNode, getNextTime, isOverdue, isUpToDateNode } from '../model/view.ts';
import {
  createPodCondition,
  createShortfallCondition,
  describeUnreadyPods,
  getWorkloadFields,
} from '../safety/conditions.ts';
import type { SafetyContext } from '../safety/context.ts';
import { isJobPod, isOnUnreadyNode } from '../safety/pod-filters.ts';
import { describeWorkload, getWorkload, hasStableIdentity } from '../workloads/workload.ts';
import { getReadinessKeys, UNREADY } from './node-classification.ts';
import { getSafetyContext } from './safety-context.ts';

/** How long a moved pod that is in a crash loop gets to recover, once the canary has passed. */
const CRASH_RECOVERY_TIMEOUT_MS = 30_000;

/** What is unhealthy because of this rollout, outside its active nodes. */
export interface HealthRegression extends Wait {
  /** How many drain slots it occupies. `Infinity` also keeps further machines from ending. */
  slotCount: number;
  /** Draining these nodes may fix it, so they may start. */
  nodesWithUnreadyPods: Set<string | undefined>;
  /** The conditions whose deadline has passed. */
  overdue: Condition[];
  /** The next value of `runtime.regressionTimes`. */
  regressionTimes: Map<string, number>;
}

interface Finding {
  uid: string;
  timeoutMs: number;
  condition: Condition;
  /** Reported instead of `condition` until the timeout. */
  wait?: Condition;
}

const byNotReady = ({ ready }: Node): string[] => (ready ? [] : ['not ready']);

function getRecoveryTimeoutMs({ spec, progress }: RolloutView, { wasReady, unreadyReason }: Pod): number {
  if (!wasReady || unreadyReason?.reason !== 'CrashLoopBackOff') return spec.timeouts.reschedule;
  const isSoaking = spec.canary.soak > 0 && progress.active.some(({ isCanary }) => isCanary);
  return isSoaking ? 0 : Math.min(spec.timeouts.reschedule, CRASH_RECOVERY_TIMEOUT_MS);
}

/** Moved workloads that have no healthy pod, and moved pods that were Ready on a new machine and have failed. */
function* findFailedWorkloads(view: RolloutView, { snapshot, tracker, startedAt }: SafetyContext): Generator<Finding> {
  const { active, movedWorkloads } = view.progress;
  const awaited = new Set(
    active.flatMap((node) => (isRescheduled(node) ? [] : node.affectedWorkloads.map(({ workload }) => workload.uid))),
  );
  const hasFailed = (pod: Pod): boolean =>
    isLive(pod) && pod.wasReady && !isReady(pod) && !isOnUnreadyNode(snapshot, pod);
  const failsOnOldMachine = (pod: Pod): boolean =>
    hasFailed(pod) && !!pod.unreadyReason && !isUpToDateNode(view, pod.nodeName);
  for (const pod of snapshot.pods.getByIndex(getReadinessKeys, UNREADY)) {
    const workload =
      !isDaemonOrMirrorPod(pod) && !isJobPod(pod) && isUpToDateNode(view, pod.nodeName) && getWorkload(snapshot, pod);
    if (!workload || !movedWorkloads.includes(shortenUid(workload.uid))) continue;
    const pods = tracker.getWorkloadPods(workload);
    const [timeoutMs, serverMessage] = [getRecoveryTimeoutMs(view, pod), pod.unreadyReason?.message];
    const isMoving = awaited.has(workload.uid) || tracker.getOpenReservations(workload).length > 0;
    if (!isMoving && !pods.some((one) => tracker.isHealthy(one))) {
      const { sentence, fix } = describeUnreadyPods(pods);
      const message = `${describeWorkload(workload)} was available before it moved to new machines, and is down now.${sentence}`;
      const details = { reason: 'workload-down', message, fix: `${fix} Or roll back.`, serverMessage } as const;
      yield { uid: workload.uid, timeoutMs, condition: { ...details, ...getWorkloadFields(workload) } };
    } else if (hasFailed(pod) && pod.createdAt >= startedAt - 1000 && !pods.some(failsOnOldMachine)) {
      const reason = pod.unreadyReason ? ` (${pod.unreadyReason.reason})` : '';
      const message = `${getNamespacedName(pod)} was Ready on the new machine ${pod.nodeName}, and no longer is${reason}.`;
      const fix = `Roll back, or see why: kubectl -n ${pod.namespace} describe pod ${pod.name}`;
      const condition = createPodCondition(snapshot, pod, {
        reason: 'replacement-unready',
        message,
        fix,
        serverMessage,
      });
      yield {
        uid: pod.uid,
        timeoutMs,
        condition,
        wait: reason ? undefined : { ...condition, reason: 'moving', fix: undefined },
      };
    }
  }
}

function* findFailedNodes(view: RolloutView): Generator<Finding> {
  for (const node of view.snapshot.nodes.getByIndex(byNotReady, 'not ready')) {
    const wasVerified = findTargetedNode(view, node.name)
      ? getNodePhase(view.record, node.name) === 'done'
      : view.progress.replacementNodes.includes(shortenUid(node.uid));
    const shouldRun = view.pools.some(
      ({ machines, mode }) => mode.stopsMachine && machines.getByNode(node)?.state === 'running',
    );
    if (!wasVerified || !shouldRun) continue;
    const message = `${node.name} was verified, and is no longer Ready.`;
    const fix = `Roll back, or see why: kubectl describe node ${node.name}`;
    const condition: Condition = {
      reason: 'node-not-ready',
      node: node.name,
      message,
      fix,
      serverMessage: node.notReadyMessage,
    };
    yield { uid: node.uid, timeoutMs: view.spec.timeouts.nodeReady, condition };
  }
}

/** A StatefulSet creates no replacement while the old pod terminates, so that time does not count. */
export function getReplacementDeadline(
  { snapshot, spec }: RolloutView,
  { workload, uid, deadline }: DisruptionReservation,
): number {
  const deletedAt = hasStableIdentity(workload) && snapshot.pods.get(uid)?.deletedAt;
  return Math.max(deadline, deletedAt ? deletedAt + spec.timeouts.reschedule : 0);
}

export function detectRegressions(view: RolloutView): HealthRegression {
  const { record, progress, runtime, now } = view;
  const safety = getSafetyContext(view);
  const { tracker } = safety;
  const [conditions, overdue, times]: [Condition[], Condition[], (number | undefined)[]] = [[], [], []];
  const addCondition = (deadline: number, describe: (isLate: boolean) => Condition): void => {
    const isLate = isOverdue(view, deadline);
    (isLate ? overdue : conditions).push(describe(isLate));
    times.push(deadline);
  };

  const unreplaced = progress.reservations.filter(
    ({ node, phase }) => phase === 'evicted' && !findActiveNode(record, node),
  );
  const nodesWithUnreadyPods = new Set<string | undefined>();
  for (const reservation of unreplaced) {
    const { workload, node, settle } = reservation;
    addCondition(getReplacementDeadline(view, reservation), (isLate) =>
      createShortfallCondition(safety, workload, node, isLate),
    );
    times.push(tracker.getNextAvailableTime(workload, settle));
    for (const pod of tracker.getWorkloadPods(workload))
      if (!isReady(pod) && !pod.deletedAt) nodesWithUnreadyPods.add(pod.nodeName);
  }

  const regressionTimes = new Map<string, number>();
  for (const { uid, timeoutMs, condition, wait = condition } of [
    ...findFailedWorkloads(view, safety),
    ...findFailedNodes(view),
  ]) {
    const since = regressionTimes.getOrInsert(uid, runtime.regressionTimes.get(uid) ?? now);
    addCondition(since + timeoutMs, (isLate) => (isLate ? condition : wait));
  }
  const slotCount = regressionTimes.size > 0 ? Infinity : new Set(unreplaced.map(({ node }) => node)).size;
  return {
    conditions,
    overdue,
    requeueAt: getNextTime(now, ...times),
    slotCount,
    nodesWithUnreadyPods,
    regressionTimes,
  };
}

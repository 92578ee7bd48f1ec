import { isBeingRemoved, type Node } from '../model/node.ts';
import { type ClusterObject, getNamespacedName } from '../model/object.ts';
import { isDaemonOrMirrorPod, isLive, isMirrorPod, isReady, type Pod } from '../model/pod.ts';
import { getPodsOnNode, type Snapshot } from '../model/snapshot.ts';
import type { WorkloadRef } from '../model/state.ts';
import { getNodeDaemonSets } from '../placement/daemons.ts';
import { createDaemonSetRef } from '../workloads/daemon-set.ts';
import { formatNames } from './conditions.ts';

/** Matches the taints that are removed from a node once it can run pods. */
const STARTUP_TAINT =
  /^node\.kubernetes\.io\/(?!unschedulable)|uninitialized|not-?ready|unregistered|startup|start-up/i;

export interface NodeHealthIssue {
  /** A phrase that follows the node's name. */
  problem: string;
  serverMessage?: string;
}

function describeUnreadyDaemonPod(pod: Pod): NodeHealthIssue {
  const { unreadyReason } = pod;
  const detail = unreadyReason
    ? ` (${[unreadyReason.reason, unreadyReason.image].filter(Boolean).join(', image ')})`
    : '';
  return {
    problem: `waits for its agent pod ${getNamespacedName(pod)}${detail}`,
    serverMessage: unreadyReason?.message,
  };
}

/** Returns why a new or upgraded `node` cannot run pods yet. Ignores the DaemonSets for which `wasDown` is true. */
export function getNodeHealthIssue(
  snapshot: Snapshot,
  node: Node,
  wasDown: (workload: WorkloadRef) => boolean,
): NodeHealthIssue | undefined {
  if (!node.ready) return { problem: 'is not Ready', serverMessage: node.notReadyMessage };
  if (isBeingRemoved(node)) return { problem: 'is being removed' };
  const taint = node.taints.find(({ key, effect }) => effect !== 'PreferNoSchedule' && STARTUP_TAINT.test(key));
  if (taint) return { problem: `still has the taint ${taint.key}` };
  const isRequired = (daemonSet: ClusterObject): boolean => !wasDown(createDaemonSetRef(daemonSet));
  const daemonPods = [...getPodsOnNode(snapshot, node.name)].filter((pod) => isDaemonOrMirrorPod(pod) && isLive(pod));
  const unreadyPod = daemonPods.find(
    (pod) => !isReady(pod) && (isMirrorPod(pod) || !pod.owner || isRequired({ ...pod, ...pod.owner })),
  );
  if (unreadyPod) return describeUnreadyDaemonPod(unreadyPod);
  const runningOwnerUids = new Set(daemonPods.map(({ owner }) => owner?.uid));
  const missingDaemonSets = getNodeDaemonSets(snapshot, node).filter(
    (daemonSet) => !runningOwnerUids.has(daemonSet.uid) && isRequired(daemonSet),
  );
  return missingDaemonSets.length > 0
    ? { problem: `waits for a pod of DaemonSet ${formatNames(missingDaemonSets.map(getNamespacedName))}` }
    : undefined;
}

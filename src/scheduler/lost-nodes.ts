import { isDaemonOrMirrorPod } from '../model/pod.ts';
import { findActiveNode, getTargetNode } from '../model/record.ts';
import { getPodVolumes } from '../model/snapshot.ts';
import type { StateEvent } from '../model/state-events.ts';
import type { RolloutView } from '../model/view.ts';
import { findTargetedNode, getPool } from '../model/view.ts';
import { getAffectedWorkloads } from '../safety/affected-workloads.ts';
import { getPodsToEvict, isJobPod } from '../safety/pod-filters.ts';
import { getWorkload } from '../workloads/workload.ts';
import { getReadinessKeys, UNREADY } from './node-classification.ts';
import { getSafetyContext } from './safety-context.ts';

/** A pod that was created this recently may be the replacement of one that was lost with the node. */
const RECENT_POD_MS = 30_000;

/** While the Node is Ready, an inventory that omits its machine is not trusted: acting on it could cause an outage. */
export function detectNodeLoss(view: RolloutView, name: string): boolean {
  const { machine, pool: poolName } = getTargetNode(view.record, name);
  const { mode, listedAt, machines } = getPool(view, poolName);
  const node = findTargetedNode(view, name);
  if (!node) return listedAt > 0 || !view.snapshot.nodes.getByName(name);
  return !node.ready && mode.canSurge && listedAt > 0 && machine !== undefined && !machines.get(machine);
}

/** Records the workloads and volumes of the pods that are on the node now, to be awaited after those pods leave. */
export function findAffectedWorkloads(view: RolloutView, name: string): StateEvent & { type: 'workloads-affected' } {
  const { snapshot, record, spec } = view;
  const isNameReused = snapshot.nodes.getByName(name) && !findTargetedNode(view, name);
  const pods = isNameReused ? [] : getPodsToEvict(snapshot, spec, name);
  const workloads = getAffectedWorkloads(getSafetyContext(view), pods, findActiveNode(record, name)?.affectedWorkloads);
  const volumes = pods.flatMap((pod) => getPodVolumes(snapshot, pod)).map((volume) => volume.name);
  return { type: 'workloads-affected', name, workloads, volumes };
}

/** The pods of a lost node may be deleted already, so the workloads that are starting pods now are awaited too. */
export function findLostWorkloads(view: RolloutView, name: string): StateEvent {
  const event = findAffectedWorkloads(view, name);
  const { tracker, wasDown, snapshot, now } = getSafetyContext(view);
  const workloads = new Map(event.workloads.map((one) => [one.workload.uid, one]));
  for (const pod of snapshot.pods.getByIndex(getReadinessKeys, UNREADY)) {
    const workload = getWorkload(snapshot, pod);
    const isStarting = pod.createdAt > now - RECENT_POD_MS && (!pod.unreadyReason || !pod.nodeName);
    if (!workload || !isStarting || isDaemonOrMirrorPod(pod) || isJobPod(pod) || wasDown(workload)) continue;
    if (tracker.getOpenReservations(workload).length === 0)
      workloads.getOrInsert(workload.uid, { workload, baselineReplicas: tracker.getDesiredReplicas(workload) });
  }
  return { ...event, workloads: [...workloads.values()] };
}

import { getWorkload } from './audit/workloads.ts';
import { getObjectName, isReady, type Kind, type Manifest } from './kinds.ts';
import type { Kubelets } from './kubelets.ts';
import type { SandboxState } from './sandbox-state.ts';
import { waitUntil } from './wait-until.ts';

const KINDS_WITH_STATUS: Kind[] = ['Deployment', 'ReplicaSet', 'StatefulSet', 'DaemonSet', 'Job', 'ResourceQuota'];

/** Waits until no pod is starting and the status of each of `objects` matches its pods. */
export async function waitUntilSettled(
  state: SandboxState,
  kubelets: Kubelets,
  objects: Manifest[],
  timeoutMs?: number,
): Promise<void> {
  const isPending = (pod: Manifest): boolean =>
    pod.spec.nodeName
      ? Boolean(state.fleet.findByName(pod.spec.nodeName)?.alive) && kubelets.isStarting(pod)
      : !pod.status.conditions?.some((item: Manifest) => item.type === 'PodScheduled' && !/unbound/.test(item.message));
  const objectKeys = new Set(objects.map((object) => `${object.kind}/${getObjectName(object)}`));
  const fetchObjects = async (kind: Kind): Promise<Manifest[]> =>
    objects.some((object) => object.kind === kind)
      ? (await state.api.list(kind))
          .map((item) => ({ ...item, kind }))
          .filter((item) => objectKeys.has(`${kind}/${getObjectName(item)}`))
      : [];

  const isSettled = async (): Promise<true> => {
    const podsByWorkload = new Map<string, Manifest[]>();
    for (const pod of state.pods.all()) {
      if (isPending(pod)) throw new Error(`${getObjectName(pod)} is still starting`);
      const { kind, name } = getWorkload(pod);
      const siblings = podsByWorkload.get(`${kind}/${name}`) ?? [];
      podsByWorkload.set(`${kind}/${name}`, siblings);
      siblings.push(pod);
    }
    const owners = (await Promise.all(KINDS_WITH_STATUS.map(fetchObjects))).flat();
    const staleObject =
      owners.find(
        (owner) => !isStatusCurrent(owner, podsByWorkload.get(`${owner.kind}/${getObjectName(owner)}`) ?? []),
      ) ?? (await fetchObjects('PodDisruptionBudget')).find((budget) => !isPdbStatusCurrent(budget, state.pods.all()));
    if (staleObject)
      throw new Error(
        `${staleObject.kind} ${getObjectName(staleObject)} has the status ${JSON.stringify(staleObject.status)}`,
      );
    return true;
  };
  await state.waitForSync();
  await waitUntil(isSettled, 'the workloads to settle', timeoutMs);
}

function isStatusCurrent({ kind, spec, status }: Manifest, pods: Manifest[]): boolean {
  const readyCount = pods.filter(isReady).length;
  if (kind === 'ResourceQuota') return Boolean(status.used);
  if (kind === 'Job') return pods.length > 0 || spec.suspend;
  if (!status.observedGeneration) return false;
  if (kind === 'DaemonSet') return pods.length >= status.desiredNumberScheduled && status.numberReady === readyCount;
  const hasReplicaFailure = status.conditions?.some((item: Manifest) => item.type === 'ReplicaFailure');
  const awaitsOrderedReady =
    kind === 'StatefulSet' && spec.podManagementPolicy !== 'Parallel' && readyCount < pods.length;
  return (
    (pods.length >= spec.replicas || hasReplicaFailure || awaitsOrderedReady) &&
    (status.readyReplicas ?? 0) === readyCount
  );
}

function isPdbStatusCurrent({ metadata, spec, status }: Manifest, pods: Manifest[]): boolean {
  if (status.conditions?.some((item: Manifest) => item.reason === 'SyncFailed')) return true;
  if (!status.observedGeneration) return false;
  if (!spec.selector || spec.selector.matchExpressions) return true;
  const requiredLabels = Object.entries(spec.selector.matchLabels ?? {});
  const isSelected = (pod: Manifest): boolean =>
    pod.metadata.namespace === metadata.namespace &&
    requiredLabels.every(([key, value]) => pod.metadata.labels?.[key] === value);
  return status.currentHealthy === pods.filter((pod) => isSelected(pod) && isReady(pod)).length;
}

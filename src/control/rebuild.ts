import type { Cache } from '../cluster/cache.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { getMachineNodes, MachineIndex } from '../model/machine-index.ts';
import { getOriginalPoolSize, type Node } from '../model/node.ts';
import { createNodePatch, NO_MANAGED_FIELDS } from '../model/node-fields.ts';
import type { Json, Machine } from '../model/provider.ts';
import { createRolloutRecord } from '../model/record.ts';
import type { Snapshot } from '../model/snapshot.ts';
import type { PoolSpec, RolloutSpec } from '../model/spec.ts';
import type { Launch, RolloutRecord, TargetPool } from '../model/state.ts';
import { MANAGED_ANNOTATIONS } from '../model/well-known-keys.ts';
import { resolveLimits } from '../scheduler/limits.ts';
import { getMatchingNodes } from '../scheduler/node-classification.ts';
import type { DamagedRecordError } from '../store/damaged-record.ts';
import { createRecord, deleteRecord } from '../store/records.ts';
import { isDetached } from './detached-pods.ts';
import { createReadOnlyPools, type PlanOptions } from './plan.ts';

export interface RebuildInput extends PlanOptions {
  cluster: Cluster;
  spec: RolloutSpec;
  cache: Cache;
}

/** Whether a node or pod has a managed field of `rollout`. */
export function hasMarks({ nodes, pods }: Snapshot, rollout: string): boolean {
  return (
    [...nodes.all()].some((node) => createNodePatch(node, rollout, NO_MANAGED_FIELDS)) ||
    [...pods.all()].some((pod) => isDetached(pod) && pod.detachment.rollout === rollout)
  );
}

/**
 * Selects the machines that `rollout` launched and that have replaced no node. With a `POOL_SIZE_ANNOTATION`, their
 * count is the pool's excess over that size. Without one, it is derived from the other annotations.
 */
export function selectSurgeMachines(
  snapshot: Snapshot,
  index: MachineIndex,
  pool: PoolSpec,
  rollout: string,
): Machine[] {
  const { machines } = index.inventory;
  const getNodes = (machine: Machine): Node[] => getMachineNodes(snapshot, machine);
  const hasAnnotation = (machine: Machine, key: string): boolean =>
    getNodes(machine).some(({ annotations }) => annotations[key] === rollout);
  const hasLaunchKey = ({ key }: Machine): boolean => key?.replace(/-[0-9a-f]{10}$/, '') === rollout;
  const isProtected = (machine: Machine): boolean => hasAnnotation(machine, MANAGED_ANNOTATIONS.protected);
  const launched = machines.filter(
    (machine) =>
      !machine.outdated && machine.state !== 'terminating' && (isProtected(machine) || hasLaunchKey(machine)),
  );
  const unassigned = launched.filter((machine) => isProtected(machine) || getNodes(machine).length === 0);

  const poolNodes = getMatchingNodes(snapshot, pool.selector);
  const originalSize = [...poolNodes, ...launched.flatMap(getNodes)]
    .map((node) => getOriginalPoolSize(node, rollout))
    .find((size) => size !== undefined);
  const poolMachines = new Set(poolNodes.flatMap((node) => index.getByNode(node) ?? []));
  // Replacements that have neither a launch key nor a matching Node cannot be counted.
  if (
    originalSize === undefined ||
    unassigned.some((machine) => !hasLaunchKey(machine) && !poolMachines.has(machine))
  ) {
    // Each old machine that is terminating has consumed one surge machine.
    const terminating = machines.filter(
      (machine) =>
        machine.outdated && machine.state === 'terminating' && hasAnnotation(machine, MANAGED_ANNOTATIONS.cordoned),
    );
    return unassigned.slice(terminating.length);
  }

  // A cordoned Node with no machine was terminated by this rollout, and may still be Ready.
  const unlistedNodes = poolNodes.filter(
    (node) => node.ready && !index.getByNode(node) && node.annotations[MANAGED_ANNOTATIONS.cordoned] !== rollout,
  );
  const currentSize =
    [...poolMachines.union(new Set(launched))].filter(({ state }) => state !== 'terminating').length +
    unlistedNodes.length;
  // An excess above `maxSurge` is an autoscaler's.
  const maxCount = Math.max(unassigned.length, resolveLimits(pool, { size: originalSize }).maxSurge);
  const getJoinTime = (machine: Machine): number => getNodes(machine)[0]?.createdAt ?? Number.MAX_SAFE_INTEGER;
  const sortNewestFirst = (list: Machine[]): Machine[] => list.toSorted((a, b) => getJoinTime(b) - getJoinTime(a));
  const candidates = [...new Set([...sortNewestFirst(unassigned), ...sortNewestFirst(launched)])];
  return candidates.slice(0, Math.max(0, Math.min(currentSize - originalSize, maxCount)));
}

/** Builds a queued record with the pools and surge machines found in the inventories and node annotations. Writes nothing. */
export async function rebuildRecord(input: RebuildInput): Promise<RolloutRecord> {
  const { spec } = input;
  const { snapshot } = input.cache;
  const now = Date.now();
  const record = createRolloutRecord(spec, now);
  const pools = new Map<string, TargetPool>();
  const allLaunches: Launch[] = [];
  for (const pool of createReadOnlyPools(input, record).filter(({ mode }) => mode.canSurge)) {
    const provider = await pool.getProvider();
    const resolvedTarget = await provider.resolveTarget();
    const machines = new MachineIndex(await provider.listInventory(resolvedTarget));
    const launches = selectSurgeMachines(snapshot, machines, pool.spec, spec.name).map(
      (machine): Launch => ({
        key: machine.key ?? machine.id,
        pool: pool.name,
        zone: machine.zone,
        machine: machine.id,
        node: getMachineNodes(snapshot, machine)[0]?.name,
        phase: 'accepted',
        retention: 'active',
        wasListed: true,
        requestedAt: now,
        deadline: now + spec.timeouts.nodeReady,
        blockers: [],
      }),
    );
    const size = getMatchingNodes(snapshot, pool.spec.selector).filter(({ name }) =>
      launches.every(({ node }) => node !== name),
    ).length;
    pools.set(pool.name, { resolvedTarget, size, hasDesiredSize: provider.hasDesiredSize });
    allLaunches.push(...launches);
  }
  return { ...record, targets: { ...record.targets, pools }, progress: { ...record.progress, launches: allLaunches } };
}

/** Stores a rebuilt record in the phase `aborting`, in place of a missing or `damaged` one. A concurrent write wins. */
export async function storeAbortingRecord(
  input: RebuildInput,
  damaged?: DamagedRecordError,
  source?: Json,
): Promise<void> {
  const record = await rebuildRecord(input);
  if (damaged) {
    const { uid = '', resourceVersion = '' } = damaged.object.metadata;
    await deleteRecord(input.cluster, { name: record.name, uid, resourceVersion });
  }
  await createRecord(input.cluster, { ...record, source, progress: { ...record.progress, phase: 'aborting' } });
}

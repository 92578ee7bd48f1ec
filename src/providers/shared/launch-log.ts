import type { Machine } from '../../model/provider.ts';
import { computeDigest, packDigests, unpackDigests } from './digest.ts';

/** The key in `PoolSnapshot.sizes` for a pool with a single size rather than one per zone. */
export const WHOLE_POOL = '';

/** An entry is needed only until the engine has read its key, which happens well within this many arrivals. */
const MAX_ARRIVAL_COUNT = 300;

export interface PoolSnapshot {
  /** A machine whose deletion was accepted must have state `terminating`, which prevents a second decrement. */
  machines: Machine[];
  /** Desired size by partition: `{ [WHOLE_POOL]: size }`, or one entry per independently sized zone. */
  sizes: Record<string, number>;
  /** Set while the pool accepts no writes, for example during a resize operation. */
  busyReason?: string;
  /** The latest scale-out error. If `at` (epoch ms) is set, it applies only to launches requested before then. */
  failure?: { message: string; at?: number };
}

/**
 * A launch whose machine is not listed yet. `part` is its partition, and `id` the machine ID if the cloud returned one.
 */
export type PendingLaunch = { key: string; part: string; zone?: string; id?: string; at: number };

export type WriteIntent = {
  kind: 'launch' | 'cancel' | 'remove';
  /** The launch key, or the ID of the machine to remove. */
  subject: string;
  /** The keys of other launches batched into this write. */
  along?: string[];
  part: string;
  /** The size before the write. Used only for comparison, never written back. */
  from: number;
  /** False until the cloud is known to have accepted the write. */
  accepted: boolean;
};

/** The persisted launch state of one pool. Field names are part of the record format. */
export type LaunchLog = {
  version: 1;
  /** ID digests of the machines that existed before the pending launches in `open`. */
  known: string;
  open: PendingLaunch[];
  /** Machine IDs in order of appearance, each with its launch key, or null if noderoll did not request it. */
  arrivals: [id: string, key: string | null][];
  /** The net size change from noderoll's writes. */
  added: number;
  last?: WriteIntent;
};

export function createLaunchLog({ machines }: PoolSnapshot): LaunchLog {
  return { version: 1, known: packDigests(machines.map(({ id }) => id)), open: [], arrivals: [], added: 0 };
}

export function getPartition({ sizes }: PoolSnapshot, zone: string | undefined): string {
  return zone !== undefined && Object.hasOwn(sizes, zone) ? zone : WHOLE_POOL;
}

export function getSize({ sizes }: PoolSnapshot, partition: string): number {
  return sizes[partition] ?? 0;
}

/** Returns the partition of `zone` if there is one, and otherwise the smallest partition. */
export function selectPartitionToGrow(snapshot: PoolSnapshot, zone: string | undefined): string {
  const partitions = Object.keys(snapshot.sizes).sort((a, b) => getSize(snapshot, a) - getSize(snapshot, b));
  return partitions.find((partition) => partition === zone) ?? partitions[0] ?? WHOLE_POOL;
}

export function isLive(machine: Machine): boolean {
  return machine.state !== 'terminating';
}

/** Returns the desired size of `partition` minus its live machine count. */
export function countVacancies(snapshot: PoolSnapshot, partition: string): number {
  const live = snapshot.machines.filter(
    (machine) => isLive(machine) && getPartition(snapshot, machine.zone) === partition,
  );
  return getSize(snapshot, partition) - live.length;
}

export function findMachineId(launchLog: LaunchLog, key: string): string | undefined {
  return launchLog.arrivals.find((arrival) => arrival[1] === key)?.[0];
}

export function hasLaunch(launchLog: LaunchLog, key: string): boolean {
  return findMachineId(launchLog, key) !== undefined || launchLog.open.some((launch) => launch.key === key);
}

export function removePendingLaunch(launchLog: LaunchLog, key: string): LaunchLog {
  return { ...launchLog, open: launchLog.open.filter((launch) => launch.key !== key) };
}

export function assignMachine(launchLog: LaunchLog, id: string, key: string | null): LaunchLog {
  const arrivals: LaunchLog['arrivals'] = [...launchLog.arrivals.filter(([other]) => other !== id), [id, key]];
  return {
    ...(key === null ? launchLog : removePendingLaunch(launchLog, key)),
    arrivals: arrivals.slice(-MAX_ARRIVAL_COUNT),
  };
}

/** Assigns the new machines in `snapshot` to pending launches, matching by ID, then zone, then launch order. */
export function assignNewMachines(launchLog: LaunchLog, snapshot: PoolSnapshot): LaunchLog {
  const knownDigests = unpackDigests(launchLog.known);
  const arrivedIds = new Set(launchLog.arrivals.map(([id]) => id));
  const newMachines = snapshot.machines.filter(
    (machine) => isLive(machine) && !arrivedIds.has(machine.id) && !knownDigests.has(computeDigest(machine.id)),
  );
  if (newMachines.length === 0) return launchLog;
  let next = launchLog;
  const getReservationRank = (machine: Machine): number => Number(launchLog.open.some(({ id }) => id === machine.id));
  for (const machine of newMachines.sort((a, b) => getReservationRank(b) - getReservationRank(a))) {
    const candidates = next.open.filter(({ part: partition }) => partition === getPartition(snapshot, machine.zone));
    const launch =
      next.open.find(({ id }) => id === machine.id) ??
      candidates.find(({ zone }) => zone === machine.zone) ??
      candidates.find(({ id }) => id === undefined);
    next = assignMachine(next, machine.id, launch?.key ?? null);
  }
  return { ...next, known: createLaunchLog(snapshot).known };
}

/** Whether `snapshot` reflects `launchLog.last`. If not, the snapshot is stale or the write was lost. */
export function reflectsLastWrite(launchLog: LaunchLog, snapshot: PoolSnapshot): boolean {
  if (!launchLog.last) return true;
  const { kind, subject, part: partition, from, accepted } = launchLog.last;
  const size = getSize(snapshot, partition);
  if (kind === 'launch') return size > from;
  if (kind === 'cancel') return size < from;
  const isRemoved = !snapshot.machines.some((machine) => machine.id === subject && isLive(machine));
  return isRemoved && (size < from || !accepted);
}

/** Records that the cloud accepted `launchLog.last`. */
export function markWriteAccepted(launchLog: LaunchLog, id?: string): LaunchLog {
  const { last } = launchLog;
  if (!last || last.accepted) return launchLog;
  const change = last.kind === 'launch' ? 1 + (last.along?.length ?? 0) : -1;
  const next = { ...launchLog, added: launchLog.added + change, last: { ...last, accepted: true } };
  if (last.kind === 'cancel') return removePendingLaunch(next, last.subject);
  return { ...next, open: next.open.map((launch) => (launch.key === last.subject ? { ...launch, id } : launch)) };
}

/** Removes the last write, which had no effect, and the pending launches that it added. */
export function discardLastWrite({ last, ...launchLog }: LaunchLog): LaunchLog {
  return last?.kind === 'launch'
    ? [last.subject, ...(last.along ?? [])].reduce(removePendingLaunch, launchLog)
    : launchLog;
}

/** Accepts or discards `launchLog.last`. `snapshot` must not be stale. */
export function resolveLastWrite(launchLog: LaunchLog, snapshot: PoolSnapshot): LaunchLog {
  return launchLog.last?.accepted || reflectsLastWrite(launchLog, snapshot)
    ? { ...markWriteAccepted(launchLog), last: undefined }
    : discardLastWrite(launchLog);
}

/** Finds an unrequested machine that appeared after `lostMachineId`, and is therefore its likely replacement. */
export function findReplacementMachine(
  launchLog: LaunchLog,
  snapshot: PoolSnapshot,
  lostMachineId: string,
): Machine | undefined {
  const laterArrivals = launchLog.arrivals.slice(launchLog.arrivals.findIndex(([id]) => id === lostMachineId) + 1);
  const unassignedIds = new Set(laterArrivals.filter(([, key]) => key === null).map(([id]) => id));
  return snapshot.machines.findLast((machine) => unassignedIds.has(machine.id) && isLive(machine));
}

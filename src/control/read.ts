import { addStartTimes } from '../../machines/blocker.ts';
import { hasStatus } from '../cluster/api.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { NotFoundError } from '../model/errors.ts';
import type { RolloutRecord } from '../model/state.ts';
import { DamagedRecordError } from '../store/damaged-record.ts';
import { createDamagedPlaceholder, createPlaceholderRecord } from '../store/placeholder.ts';
import { iterateRecords, readRecord } from '../store/records.ts';
import { type DetachedPod, describeDetachedPod, findOrphanedPods } from './detached-pods.ts';
import { getStatus, type RolloutStatus } from './status.ts';

/** Keyed by rollout name. Empty for a user who may read records but not pods. */
async function groupOrphanedPods(cluster: Cluster): Promise<Map<string, DetachedPod[]>> {
  const pods = await findOrphanedPods(cluster).catch((error) => (hasStatus(error, 403) ? [] : Promise.reject(error)));
  return Map.groupBy(pods, ({ detachment }) => detachment.rollout);
}

function buildStatus(record: RolloutRecord, pods: DetachedPod[] = []): RolloutStatus {
  const status = getStatus(record, Date.now());
  return { ...status, blockers: [...status.blockers, ...addStartTimes(pods.map(describeDetachedPod), [], Date.now())] };
}

/**
 * Returns the newest rollout first. Includes those whose record is damaged, and those that left a detached pod and no
 * record. `onUnreadable` is called for each record of a newer format.
 */
export async function listRollouts(
  cluster: Cluster,
  onUnreadable?: (error: unknown) => void,
): Promise<RolloutStatus[]> {
  const podsByRollout = await groupOrphanedPods(cluster);
  const statuses: RolloutStatus[] = [];
  const addRecord = (record: RolloutRecord): void => {
    statuses.push(buildStatus(record, podsByRollout.get(record.name)));
    podsByRollout.delete(record.name);
  };
  const addUnreadable = (error: unknown): void =>
    error instanceof DamagedRecordError ? addRecord(createDamagedPlaceholder(error)) : onUnreadable?.(error);
  for await (const record of iterateRecords(cluster, addUnreadable)) addRecord(record);
  for (const name of podsByRollout.keys()) addRecord(createPlaceholderRecord(name, Date.now()));
  return statuses.sort((a, b) => b.createdAt.localeCompare(a.createdAt));
}

export async function readStatus(cluster: Cluster, name: string): Promise<RolloutStatus> {
  const pods = (await groupOrphanedPods(cluster)).get(name);
  const record = await readRecord(cluster, name).catch((error) => {
    if (error instanceof DamagedRecordError) return createDamagedPlaceholder(error);
    if (error instanceof NotFoundError && pods) return createPlaceholderRecord(name, Date.now());
    throw error;
  });
  return buildStatus(record, pods);
}

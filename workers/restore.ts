import { setTimeout as sleep } from 'node:timers/promises';
import { type Logger, pino } from 'pino';
import { isCommitted } from '../machines/node.ts';
import type { Api } from '../src/cluster/api.ts';
import { Cache } from '../src/cluster/cache.ts';
import type { Cluster } from '../src/cluster/cluster.ts';
import { Lease } from '../src/cluster/lease.ts';
import { createLeaseHolder } from '../src/cluster/lease-holder.ts';
import { patchManagedFields } from '../src/cluster/node-writes.ts';
import { type DetachedPod, isDetached } from '../src/control/detached-pods.ts';
import type { RolloutRecord } from '../src/model/state.ts';
import { getDetachedPods } from '../src/reconcilers/eviction/handover.ts';
import { createEmptySpec, createPlaceholderRecord } from '../src/store/placeholder.ts';
import { LeaderContext } from './leader-context.ts';

const RESTORE_TIMEOUT_MS = 3000;
const RETRY_INTERVAL_MS = 250;

/** Finishes or undoes the handover of each detached pod that matches `filter`. Returns whether any stays detached. */
export async function restorePods(leader: LeaderContext, filter: (pod: DetachedPod) => boolean): Promise<boolean> {
  const selectPods = (): DetachedPod[] =>
    getDetachedPods(leader.resources.cache.snapshot).filter(isDetached).filter(filter);
  for (const [name, pods] of Map.groupBy(selectPods(), ({ detachment }) => detachment.rollout))
    await leader
      .createController(createPlaceholderRecord(name, Date.now()), createEmptySpec(name))
      .revertHandovers(pods);
  return selectPods().length > 0;
}

export interface RestoreOptions {
  /** Cancels the wait for the Lease. */
  signal?: AbortSignal;
  log?: Logger;
  filter?(pod: DetachedPod): boolean;
  /** Called each second while `leader` holds the Lease. */
  onStandBy?(leader: string): void;
  /** Called with the Lease held. Returns a record with a pending abort, whose nodes are then uncordoned. */
  readAbortedRecord?(): Promise<RolloutRecord | undefined>;
}

/** The part of an abort that needs no rollout file, provider or Redis. Holds the Lease for a few seconds at most. */
export async function restoreUnderLease(cluster: Cluster, options: RestoreOptions = {}): Promise<void> {
  const { signal = new AbortController().signal, log = pino({ enabled: false }), filter = () => true } = options;
  const ignore = (): undefined => undefined;
  const lease = await Lease.acquire(cluster, createLeaseHolder(), signal, options.onStandBy ?? ignore).catch((error) =>
    signal.aborted ? undefined : Promise.reject(error),
  );
  if (!lease) return;
  await using resources = new AsyncDisposableStack();
  resources.defer(() => lease.release());
  const api = cluster.api.gated(lease);
  const cache = await Cache.load(api);
  cache.watch(lease.signal, ignore, ignore);
  const leader = new LeaderContext({ cluster, lease, api, cache, log, queue: { enqueue: ignore, enqueueAt: ignore } });
  const deadline = Date.now() + RESTORE_TIMEOUT_MS;
  while ((await restorePods(leader, filter)) && Date.now() < deadline) await sleep(RETRY_INTERVAL_MS);
  const record = await options.readAbortedRecord?.();
  if (record) await uncordonNodes(api, cache, record);
}

/** Skips the nodes whose machine may be terminating or upgrading, since only the provider can tell. */
async function uncordonNodes(api: Api, cache: Cache, { name, progress }: RolloutRecord): Promise<void> {
  const excludedNames = new Set([
    ...progress.active.filter(isCommitted).map((node) => node.name),
    ...progress.launches.map(({ node }) => node),
  ]);
  for (const node of [...cache.snapshot.nodes.all()].filter((candidate) => !excludedNames.has(candidate.name)))
    await patchManagedFields(api, cache, node, name, { cordoned: false, hasRolloutTaint: false, excluded: false });
}

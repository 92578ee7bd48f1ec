import type { Condition } from '../../../machines/blocker.ts';
import { isLaunchFailed, isLaunchTerminating, isLaunchVerified } from '../../../machines/launch.ts';
import type { PoolView } from '../../model/ports.ts';
import { getResolvedTarget } from '../../model/record.ts';
import type { Launch } from '../../model/state.ts';
import type { RolloutView } from '../../model/view.ts';
import { getPool } from '../../model/view.ts';
import { createProviderCondition } from '../failures.ts';
import type { Ports, Reconciler } from '../ports.ts';

const MIN_LIST_INTERVAL_MS = 100;
/** A large pool is costly to list, for the leader and for the cloud. */
const LIST_INTERVAL_PER_MACHINE_MS = 1;
const MAX_LIST_INTERVAL_MS = 5000;

export function getInventoryFailure({ retries }: Ports<'retries'>, pool: PoolView): readonly Condition[] {
  return retries.getLastFailure(`list:${pool.name}`)?.conditions ?? [];
}

function isExpectingChange({ progress }: RolloutView, pool: PoolView): boolean {
  const isUnsettled = (launch: Launch): boolean =>
    isLaunchTerminating(launch) || !(isLaunchVerified(launch) || isLaunchFailed(launch));
  return (
    progress.active.some(
      ({ replacement, isMachineGone, phase }) => replacement === 'accepted' && !isMachineGone && phase === 'replace',
    ) || progress.launches.some((launch) => launch.pool === pool.name && isUnsettled(launch))
  );
}

/** Clouds throttle, so the interval grows with the time since the inventory last changed. */
function getNextListTime(view: RolloutView, { retries }: Ports<'retries'>, pool: PoolView): number {
  const unchangedMs = pool.listedAt - (view.runtime.inventoryChangeTimes.get(pool.name) ?? 0);
  const intervalMs = Math.min(isExpectingChange(view, pool) ? unchangedMs / 8 : unchangedMs, MAX_LIST_INTERVAL_MS);
  const minIntervalMs = Math.max(
    MIN_LIST_INTERVAL_MS,
    pool.machines.inventory.machines.length * LIST_INTERVAL_PER_MACHINE_MS,
  );
  return (
    retries.getActiveBackoff(`list:${pool.name}`)?.requeueAt ?? pool.listedAt + Math.max(minIntervalMs, intervalMs)
  );
}

/** One inventory serves all of a pool's nodes and launches. */
export const reconcileInventory: Reconciler<Ports<'pools' | 'retries'>> = async (store, ports, name) => {
  const view = store.getState();
  const pool = getPool(ports, name);
  if (!view.record.targets.pools.has(name)) return undefined;
  const dueAt = getNextListTime(view, ports, pool);
  if (dueAt > view.now) return dueAt;
  const key = `list:${name}` as const;
  try {
    await pool.refreshInventory(getResolvedTarget(view.record, name));
    ports.retries.clear(key);
  } catch (error) {
    ports.retries.recordFailure(key, [createProviderCondition(pool.spec.provider.type, 'list its machines', error)]);
  }
  store.dispatch({ type: 'inventory-listed', pool: name });
  const isPolling = isExpectingChange(store.getState(), pool) || ports.retries.getLastFailure(key);
  return isPolling ? getNextListTime(store.getState(), ports, pool) : undefined;
};

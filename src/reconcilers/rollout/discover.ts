import type { Condition } from '../../../machines/blocker.ts';
import type { RolloutStore } from '../../engine/store.ts';
import { InputError } from '../../model/errors.ts';
import type { PoolView } from '../../model/ports.ts';
import type { DiscoveredPool } from '../../model/state-events.ts';
import type { Wait } from '../../model/view.ts';
import { isOverdue, NO_WAIT } from '../../model/view.ts';
import type { SafetyContext } from '../../safety/context.ts';
import { getSafetyContext } from '../../scheduler/safety-context.ts';
import { classifyError } from '../failures.ts';
import type { Inspection } from '../pool/inspect.ts';
import { inspectPools } from '../pool/inspect.ts';
import type { Ports } from '../ports.ts';

export type DiscoveryPorts = Ports<'cluster' | 'pools' | 'leader' | 'retries'>;

function toDiscoveredPool({ discovery, stored }: Inspection['pools'][number]): DiscoveredPool {
  return {
    ...discovery,
    name: discovery.spec.name,
    stored,
    outdatedNodes: discovery.candidates.map(({ node }) => node.name),
  };
}

/** Updates the record's targets from the providers and the cluster. Resolves to undefined once that is done. */
export async function discoverTargets(
  store: RolloutStore,
  { cluster, pools, leader, retries }: DiscoveryPorts,
): Promise<Wait | undefined> {
  const backoff = retries.getActiveBackoff('discover:targets');
  if (backoff) return backoff;
  const { record, progress, spec } = store.getState();
  let conditions: readonly Condition[];
  try {
    const serverVersion = await cluster.getServerVersion();
    store.dispatch({ type: 'runtime-updated', fields: { serverVersion } });
    const getSafety = (pool: PoolView): SafetyContext => getSafetyContext(store.getState(), pool);
    const inspector = {
      record,
      pools,
      serverVersion,
      hostname: leader.hostname,
      shouldRefreshTarget: progress.shouldRefreshTarget === true,
      getSafety,
    };
    conditions = await inspectPools(inspector, (inspection) => {
      store.dispatch({ type: 'targets-discovered', pools: inspection.pools.map(toDiscoveredPool) });
      // Once machines are launched, they are what brings the pool to the provider's limits.
      return progress.phase === 'queued' && progress.active.length === 0 ? inspection.blockers : [];
    });
    retries.clear('discover:targets');
    if (conditions.length === 0) return undefined;
  } catch (error) {
    const isInvalid = error instanceof InputError;
    conditions = [
      isInvalid
        ? { reason: 'invalid-rollout', message: error.message, fix: 'Fix that, then run again.' }
        : classifyError(error),
    ];
    const failure = retries.recordFailure('discover:targets', conditions);
    if (!isInvalid && !isOverdue(store.getState(), failure.since + spec.timeouts.nodeReady)) return failure;
  }
  store.dispatch({ type: 'rollout-stopped', conditions });
  return NO_WAIT;
}

import type { Cluster } from '../cluster/cluster.ts';
import type { RecordObject } from './codec.ts';
import { getRecordPath } from './records.ts';

/** On a record, which the leader already watches. The value is `PURPOSE LEADER TIME`. */
const LEASE_REQUEST_ANNOTATION = 'noderoll.io/lease-request';
/** In ascending priority. A leader yields only to a higher priority, so two processes never preempt each other. */
const PURPOSES = ['run', 'rollback', 'abort'] as const;

const REQUEST_INTERVAL_MS = 5000;

export type LeasePurpose = (typeof PURPOSES)[number];

/**
 * Returns a function that asks `leader` to release the Lease, at most once per `REQUEST_INTERVAL_MS`. A request grants
 * nothing: the caller still has to acquire the Lease.
 */
export function createLeaseRequester(
  cluster: Cluster,
  rollout: string,
  purpose: LeasePurpose,
): (leader: string) => void {
  let requestedAt = -Infinity;
  return (leader) => {
    if (performance.now() - requestedAt < REQUEST_INTERVAL_MS) return;
    requestedAt = performance.now();
    const annotations = { [LEASE_REQUEST_ANNOTATION]: `${purpose} ${leader} ${Date.now()}` };
    // A request that fails is repeated after the interval.
    cluster.api.patch(getRecordPath(cluster, rollout), { metadata: { annotations } }).catch(() => {});
  };
}

/** Returns the request on `object` if it is addressed to `leader` and outranks `ownPurpose`. */
export function findLeaseRequest(object: RecordObject, leader: string, ownPurpose: LeasePurpose): string | undefined {
  const request = (object.metadata as { annotations?: Record<string, string> }).annotations?.[LEASE_REQUEST_ANNOTATION];
  const [purpose, recipient] = request?.split(' ') ?? [];
  const isHigherPriority = PURPOSES.indexOf(purpose as LeasePurpose) > PURPOSES.indexOf(ownPurpose);
  return recipient === leader && isHigherPriority ? request : undefined;
}

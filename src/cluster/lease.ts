import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { hasStatus, ignoreNotFound, type WriteGate } from './api.ts';
import type { Cluster } from './cluster.ts';
import { hasExited, type LeaseHolder } from './lease-holder.ts';

export const LEASE_NAME = 'noderoll';
const PROCESS_ANNOTATION = 'noderoll.io/process';
const POLL_INTERVAL_MS = 1000;
const RENEW_RETRY_INTERVAL_MS = 250;

interface LeaseObject {
  metadata: { name: string; uid?: string; resourceVersion?: string; annotations?: Record<string, string | undefined> };
  spec: { holderIdentity?: string; leaseDurationSeconds?: number; renewTime?: string; leaseTransitions?: number };
}

const getLeaseDurationSeconds = (): number => Math.max(2, Math.round(Number(process.env.NODEROLL_LEASE_SECONDS) || 15));
const getLeasesPath = ({ stateNamespace }: Cluster): string =>
  `/apis/coordination.k8s.io/v1/namespaces/${stateNamespace}/leases`;
const getMicroTime = (): string => new Date().toISOString().replace('Z', '000Z');
const readLease = (cluster: Cluster): Promise<LeaseObject | undefined> =>
  ignoreNotFound(cluster.api.get(`${getLeasesPath(cluster)}/${LEASE_NAME}`));

function getLiveHolder(lease: LeaseObject | undefined): string | undefined {
  const identity = lease?.spec.holderIdentity;
  return identity && !hasExited({ identity, process: lease.metadata.annotations?.[PROCESS_ANNOTATION] })
    ? identity
    : undefined;
}

/** Returns the holder of an unexpired Lease. It relies on the holder's clock, so it must not decide a takeover. */
export async function getCurrentLeader(cluster: Cluster): Promise<string | undefined> {
  const lease = await readLease(cluster);
  const expiresAt = Date.parse(lease?.spec.renewTime ?? '') + (lease?.spec.leaseDurationSeconds ?? 0) * 1000;
  return expiresAt > Date.now() ? getLiveHolder(lease) : undefined;
}

/** Uses both clocks: the monotonic one stops during a system suspend, and the wall clock can be set back. */
function startStopwatch(): () => number {
  const [wallStartMs, monotonicStartMs] = [Date.now(), performance.now()];
  return () => Math.max(Date.now() - wallStartMs, performance.now() - monotonicStartMs);
}

/** One term of leadership. Writes are rejected from 2/3 of `durationMs` after the last renewal, before any takeover. */
export class Lease implements WriteGate {
  private readonly abortController = new AbortController();
  readonly signal: AbortSignal = this.abortController.signal;
  /** Unique for each term, even if the Lease is deleted between terms. */
  readonly term: string;
  readonly previousTerm: string;
  private readonly durationMs: number;
  private renewal: Promise<void> = Promise.resolve();
  private readonly cluster: Cluster;
  private object: LeaseObject;
  private getMsSinceRenewal: () => number;

  private constructor(cluster: Cluster, object: LeaseObject, getMsSinceRenewal: () => number) {
    this.cluster = cluster;
    this.object = object;
    this.getMsSinceRenewal = getMsSinceRenewal;
    const formatTerm = (offset: number): string =>
      `${object.metadata.uid?.slice(0, 8)}-${(object.spec.leaseTransitions ?? 0) - offset}`;
    this.term = formatTerm(0);
    this.previousTerm = formatTerm(1);
    this.durationMs = (object.spec.leaseDurationSeconds ?? 0) * 1000;
    setMaxListeners(0, this.signal);
    void this.renewPeriodically();
  }

  /**
   * Waits until the Lease is free. It expires when its resourceVersion is unchanged for `leaseDurationSeconds` on the
   * local clock.
   */
  static async acquire(
    cluster: Cluster,
    holder: LeaseHolder,
    signal: AbortSignal,
    onStandBy: (leader: string) => void,
  ): Promise<Lease> {
    let observed: { version?: string; at: number } = { at: 0 };
    for (;;) {
      signal.throwIfAborted();
      const lease = await readLease(cluster);
      const version = lease?.metadata.resourceVersion;
      if (version !== observed.version) observed = { version, at: performance.now() };
      const isExpired = performance.now() - observed.at > (lease?.spec.leaseDurationSeconds ?? 0) * 1000;
      const leader = getLiveHolder(lease);
      if (leader && leader !== holder.identity && !isExpired) {
        onStandBy(leader);
        await sleep(POLL_INTERVAL_MS, undefined, { signal });
        continue;
      }
      const body: LeaseObject = {
        metadata: { ...lease?.metadata, name: LEASE_NAME, annotations: { [PROCESS_ANNOTATION]: holder.process } },
        spec: {
          holderIdentity: holder.identity,
          leaseDurationSeconds: getLeaseDurationSeconds(),
          renewTime: getMicroTime(),
          leaseTransitions: (lease?.spec.leaseTransitions ?? 0) + 1,
        },
      };
      const getMsSinceRequest = startStopwatch();
      try {
        const [method, path] = lease
          ? ['PUT', `${getLeasesPath(cluster)}/${LEASE_NAME}`]
          : ['POST', getLeasesPath(cluster)];
        return new Lease(cluster, await cluster.api.request(method, path, { body }), getMsSinceRequest);
      } catch (error) {
        if (!hasStatus(error, 409)) throw error;
      }
    }
  }

  assertOpen(): void {
    const prefix = `Write rejected: Lease ${this.cluster.stateNamespace}/${LEASE_NAME}`;
    if (this.signal.aborted) throw new Error(`${prefix} is no longer held by this process.`);
    const [elapsedMs, renewDeadlineMs] = [this.getMsSinceRenewal(), Math.floor((this.durationMs * 2) / 3)];
    if (elapsedMs > renewDeadlineMs)
      throw new Error(
        `${prefix} was last renewed ${Math.ceil(elapsedMs)} ms ago (renewDeadlineMs: ${renewDeadlineMs}).`,
      );
  }

  /** Ends the term and clears `holderIdentity`, so that another process can acquire the Lease immediately. */
  async release(): Promise<void> {
    if (this.signal.aborted) return;
    this.abortController.abort();
    await this.renewal;
    await this.write({ holderIdentity: null }).catch(() => {});
  }

  private async renewPeriodically(): Promise<void> {
    while (!this.signal.aborted) {
      const delayMs = this.getMsSinceRenewal() > this.durationMs / 5 ? RENEW_RETRY_INTERVAL_MS : this.durationMs / 5;
      await sleep(delayMs, undefined, { signal: this.signal }).catch(() => {});
      if (this.signal.aborted) return;
      this.renewal = this.renew();
      await this.renewal;
    }
  }

  /** A failed renewal only blocks writes. The term ends if the Lease is deleted (404) or has another holder (422). */
  private async renew(): Promise<void> {
    const getMsSinceRequest = startStopwatch();
    try {
      await this.write({ renewTime: getMicroTime() });
      this.getMsSinceRenewal = getMsSinceRequest;
    } catch (error) {
      if (hasStatus(error, 404, 422)) this.abortController.abort();
    }
  }

  private async write(changes: Record<string, string | null>): Promise<void> {
    const { holderIdentity, leaseTransitions } = this.object.spec;
    const body = [
      { op: 'test', path: '/spec/holderIdentity', value: holderIdentity },
      { op: 'test', path: '/spec/leaseTransitions', value: leaseTransitions },
      ...Object.entries(changes).map(([key, value]) => ({ op: 'add', path: `/spec/${key}`, value })),
    ];
    const options = {
      body,
      contentType: 'application/json-patch+json',
      timeoutMs: Math.max(2000, this.durationMs / 3),
    };
    this.object = await this.cluster.api.request('PATCH', `${getLeasesPath(this.cluster)}/${LEASE_NAME}`, options);
  }
}

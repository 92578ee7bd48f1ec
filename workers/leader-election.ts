import { setTimeout as sleep } from 'node:timers/promises';
import type { Cache } from '../src/cluster/cache.ts';
import { Lease } from '../src/cluster/lease.ts';
import { createLeaseHolder } from '../src/cluster/lease-holder.ts';
import { getErrorMessage } from '../src/model/errors.ts';
import type { RecordObject } from '../src/store/codec.ts';
import { findLeaseRequest, type LeasePurpose } from '../src/store/lease-request.ts';
import { type LeaderOptions, runAsLeader } from './leader.ts';

const RETRY_INTERVAL_MS = 1000;
const WORK_POLL_INTERVAL_MS = 1000;
/** A preempted leader waits this long, which exceeds the interval at which the requester polls the Lease. */
const PREEMPTION_DELAY_MS = 2500;
/** The cache that the plan loaded is reused unless it is older than this. */
const MAX_CACHE_AGE_MS = 5000;

export interface LeaderElectionOptions extends LeaderOptions {
  cache?: Cache;
  /** Decides which requests for the Lease this process yields to. Defaults to `run`. */
  purpose?: LeasePurpose;
  /** Called each second while `leader` holds the Lease. */
  onStandBy?(leader: string): void;
  /**
   * The Lease is released while this is false. The first term starts regardless, to report what the rollout waits for.
   */
  hasWork?(): Promise<boolean>;
  /**
   * Called with the holder when another process leads, and with undefined when this process starts or yields a term.
   */
  onLeader?(currentLeader: string | undefined): void;
}

export interface LeaderElector {
  /** Waits for the running reconcilers, and releases the Lease. */
  stop(): Promise<void>;
}

/** Acquires the cluster's Lease whenever it is free, until `stop` is called. */
export function startLeaderElection(options: LeaderElectionOptions): LeaderElector {
  const stopController = new AbortController();
  const { signal } = stopController;
  const holder = createLeaseHolder();
  const handledRequests = new Set<string>();
  let { cache } = options;

  /** Resolves once `options.hasWork` returns `expected`, or `waitSignal` aborts. */
  async function waitUntilHasWork(expected: boolean, waitSignal: AbortSignal): Promise<void> {
    do await sleep(WORK_POLL_INTERVAL_MS, undefined, { signal: waitSignal }).catch(() => {});
    while (!waitSignal.aborted && (await options.hasWork?.().catch(() => undefined)) !== expected);
  }

  async function runTerm(): Promise<void> {
    let leader: string | undefined;
    const lease = await Lease.acquire(options.cluster, holder, signal, (currentLeader) => {
      cache = undefined;
      if (currentLeader !== leader) options.onLeader?.(currentLeader);
      leader = currentLeader;
      options.onStandBy?.(currentLeader);
    });
    const reusedCache = cache && Date.now() - cache.loadedAt < MAX_CACHE_AGE_MS ? cache : undefined;
    cache = undefined;
    const preempt = new AbortController();
    const onUnownedRecord = (object: RecordObject): void => {
      const request = findLeaseRequest(object, holder.identity, options.purpose ?? 'run');
      if (!request || handledRequests.has(request)) return;
      handledRequests.add(request);
      preempt.abort();
    };
    const idle = new AbortController();
    if (options.hasWork) void waitUntilHasWork(false, lease.signal).then(() => lease.signal.aborted || idle.abort());
    try {
      options.onLeader?.(undefined);
      await runAsLeader(
        { ...options, onUnownedRecord },
        lease,
        { stop: signal, idle: idle.signal, preempt: preempt.signal },
        reusedCache,
      );
    } finally {
      await lease.release();
    }
    if (preempt.signal.aborted) await sleep(PREEMPTION_DELAY_MS, undefined, { signal });
    if (!idle.signal.aborted) return;
    options.onLeader?.(undefined);
    await waitUntilHasWork(true, signal);
  }

  const running = (async () => {
    while (!signal.aborted) {
      await runTerm().catch(async (error) => {
        if (signal.aborted) return;
        options.log.warn({ error: getErrorMessage(error), cluster: options.cluster.context }, 'The leader term failed');
        await sleep(RETRY_INTERVAL_MS, undefined, { signal }).catch(() => {});
      });
    }
  })();
  return {
    stop() {
      stopController.abort();
      return running;
    },
  };
}

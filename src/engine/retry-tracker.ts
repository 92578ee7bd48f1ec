import type { Condition } from '../../machines/blocker.ts';
import type { Clock } from '../model/ports.ts';
import type { Wait } from '../model/view.ts';

const BASE_BACKOFF_MS = 125;
const MAX_BACKOFF_MS = 5000;

type Operation =
  | 'clean-up'
  | 'discover'
  | 'evict'
  | 'gate'
  | 'launch'
  | 'list'
  | 'missing'
  | 'prepare'
  | 'read'
  | 'reconcile'
  | 'reverse'
  | 'terminate'
  | 'terminating';

/** An operation, and the name or UID of its subject. */
export type RetryKey = `${Operation}:${string}`;

/** An operation that has failed, and will be repeated at `requeueAt`. */
export interface RetryState extends Wait {
  requeueAt: number;
  since: number;
  failureCount: number;
}

/** Exponential backoff for each operation of one rollout. */
export class RetryTracker {
  private readonly retryStates = new Map<RetryKey, RetryState>();
  private readonly clock: Clock;

  constructor(clock: Clock) {
    this.clock = clock;
  }

  recordFailure(key: RetryKey, conditions: readonly Condition[], minBackoffMs = 0): RetryState {
    const now = this.clock.now();
    const { since = now, failureCount = 0 } = this.retryStates.get(key) ?? {};
    const backoffMs = Math.max(minBackoffMs, Math.min(BASE_BACKOFF_MS * 2 ** (failureCount + 1), MAX_BACKOFF_MS));
    const state = { conditions, since, failureCount: failureCount + 1, requeueAt: now + backoffMs };
    this.retryStates.set(key, state);
    return state;
  }

  getLastFailure(key: RetryKey): RetryState | undefined {
    return this.retryStates.get(key);
  }

  /** The last failure, while it is too recent for the operation to be repeated. */
  getActiveBackoff(key: RetryKey): RetryState | undefined {
    const state = this.retryStates.get(key);
    return state && state.requeueAt > this.clock.now() ? state : undefined;
  }

  clear(key: RetryKey): void {
    this.retryStates.delete(key);
  }

  clearAll(): void {
    this.retryStates.clear();
  }

  restartTimeouts(): void {
    for (const state of this.retryStates.values()) state.since = this.clock.now();
  }
}

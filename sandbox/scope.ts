import { setTimeout as sleep } from 'node:timers/promises';
import pLimit from 'p-limit';
import { ApiError } from './client.ts';

const MAX_CONCURRENT_WRITES = 24;
const RETRY_INTERVAL_MS = 200;

/** Owns the timers and background writes of one sandbox. `stop` cancels them. */
export class Scope {
  private readonly timers = new Set<NodeJS.Timeout>();
  private readonly writes = new Set<Promise<unknown>>();
  private readonly limit = pLimit(MAX_CONCURRENT_WRITES);
  private stopped = false;

  /** Runs `action` after `delayMs`, or never if that is `Infinity`. */
  after(delayMs: number, action: () => unknown): void {
    if (this.stopped || delayMs === Infinity) return;
    const timer = setTimeout(() => {
      this.timers.delete(timer);
      action();
    }, delayMs);
    this.timers.add(timer);
  }

  /** Retries `attempt` until it succeeds, or fails with 404, 409 or 422 because its object was deleted or replaced. */
  async write(attempt: () => Promise<unknown> | undefined | false, bypassesLimit = false): Promise<void> {
    const attemptUnlessStopped = async () => this.stopped || (await attempt());
    while (!this.stopped) {
      const write = bypassesLimit ? attemptUnlessStopped() : this.limit(attemptUnlessStopped);
      this.writes.add(write);
      try {
        await write;
        return;
      } catch (error) {
        if (error instanceof ApiError && [404, 409, 422].includes(error.status)) return;
      } finally {
        this.writes.delete(write);
      }
      await sleep(RETRY_INTERVAL_MS);
    }
  }

  async stop(): Promise<void> {
    this.stopped = true;
    for (const timer of this.timers) clearTimeout(timer);
    await Promise.allSettled(this.writes);
  }
}

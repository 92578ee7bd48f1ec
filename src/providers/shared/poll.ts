import { setTimeout as sleep } from 'node:timers/promises';

const MIN_INTERVAL_MS = 20;
const MAX_INTERVAL_MS = 1000;

export interface PollOptions {
  timeoutMs: number;
  timeoutMessage: string;
  signal: AbortSignal;
}

/** Calls `read` with exponential backoff, and returns the first value that satisfies `predicate`. */
export async function pollUntil<T>(
  read: () => Promise<T>,
  predicate: (value: T) => boolean,
  { timeoutMs, timeoutMessage, signal }: PollOptions,
): Promise<T> {
  const deadline = Date.now() + timeoutMs;
  for (let intervalMs = MIN_INTERVAL_MS; ; intervalMs = Math.min(intervalMs * 2, MAX_INTERVAL_MS)) {
    const value = await read();
    if (predicate(value)) return value;
    if (Date.now() > deadline) throw new Error(timeoutMessage);
    await sleep(intervalMs, undefined, { signal });
  }
}

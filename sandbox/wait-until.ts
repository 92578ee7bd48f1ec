import { setTimeout as sleep } from 'node:timers/promises';

/** Resolves with the first truthy result of `predicate`. Errors are retried, and the last is reported on timeout. */
export async function waitUntil<T>(
  predicate: () => T | Promise<T>,
  description: string = predicate.toString(),
  timeoutMs = 90_000,
): Promise<Exclude<NonNullable<T>, false>> {
  const deadline = Date.now() + timeoutMs;
  let cause: unknown;
  for (let intervalMs = 5; Date.now() < deadline; intervalMs = Math.min(intervalMs * 1.5, 100)) {
    try {
      const result = await predicate();
      if (result) return result as Exclude<NonNullable<T>, false>;
      cause = undefined;
    } catch (error) {
      cause = error;
    }
    await sleep(intervalMs);
  }
  throw new Error(`Timed out waiting for ${description}${cause ? `: ${cause}` : ''}`, { cause });
}

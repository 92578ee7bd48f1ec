import { setTimeout as sleep } from 'node:timers/promises';
import { type Api, ApiError, hasStatus, type Query } from './api.ts';

/** A watch that exceeds `timeoutSeconds` by this margin is stalled. */
const STALL_MARGIN_MS = 3000;
const MAX_BACKOFF_MS = 3000;
const MIN_WATCH_DURATION_MS = 500;

export interface ListWatchOptions {
  path: string;
  query?: Query;
  /** Bounds the time to detect a stalled watch, which is indistinguishable from an idle one until then. */
  timeoutSeconds: number;
  signal: AbortSignal;
  /** The version to watch from. If omitted, `list` runs first. */
  resourceVersion?: string;
  /** Lists all objects, and returns the list's resourceVersion. */
  list(): Promise<string>;
  onEvent(type: 'ADDED' | 'MODIFIED' | 'DELETED' | 'BOOKMARK', object: { metadata: { resourceVersion: string } }): void;
  /** Called when the API server accepts a watch request. */
  onConnect?(): void;
  onError(error: unknown): void;
}

/** Lists and watches until `options.signal` aborts, and retries every error with backoff. */
export async function listAndWatch(api: Api, options: ListWatchOptions): Promise<void> {
  const { path, timeoutSeconds, signal } = options;
  let { resourceVersion } = options;
  for (let failureCount = 0; !signal.aborted;) {
    const startedAt = Date.now();
    try {
      resourceVersion ??= await options.list();
      const query = { ...options.query, resourceVersion, timeoutSeconds, allowWatchBookmarks: true };
      const events = await api.watch(path, { query, signal, timeoutMs: timeoutSeconds * 1000 + STALL_MARGIN_MS });
      options.onConnect?.();
      for await (const { type, object } of events) {
        if (type === 'ERROR') throw new ApiError((object as { code?: number }).code ?? 500, JSON.stringify(object));
        resourceVersion = object.metadata.resourceVersion;
        options.onEvent(type, object);
      }
      if (Date.now() - startedAt < MIN_WATCH_DURATION_MS)
        throw new Error(`The watch on ${path} closed within ${MIN_WATCH_DURATION_MS} ms.`);
      failureCount = 0;
    } catch (error) {
      if (signal.aborted) return;
      if (Date.now() - startedAt > MAX_BACKOFF_MS) failureCount = 0;
      options.onError(error);
      // A restored or lagging API server returns 504 for a resourceVersion that it has not reached.
      if (hasStatus(error, 410, 504)) resourceVersion = undefined;
      await sleep(Math.min(100 * 2 ** failureCount++, MAX_BACKOFF_MS), undefined, { signal }).catch(() => {});
    }
  }
}

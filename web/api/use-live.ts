import { useEffect, useState } from 'preact/hooks';
import type { ApiError } from './client.ts';
import { changes } from './stream.ts';

/** Polling is needed because serving counts and estimates change without an event. */
const POLL_INTERVAL_MS = 5000;
const MIN_COOLDOWN_MS = 700;
/** The cooldown after a fetch, as a multiple of its duration. Limits the load from large rollouts. */
const COOLDOWN_FACTOR = 4;

export interface Live<Data> {
  data?: Data;
  /** Set if the last fetch failed. `data` then holds the last successful result. */
  error?: ApiError;
}

/**
 * Calls `fetchData`, never concurrently, on a timer and when `rollout` changes (`undefined`: any rollout; `null`:
 * none). A new `key` discards the data.
 */
export function useLive<Data>(
  key: string,
  fetchData: (previous?: Data) => Promise<Data>,
  rollout?: string | null,
): Live<Data> {
  const [state, setState] = useState<Live<Data> & { key?: string }>({});
  useEffect(() => {
    let data: Data | undefined;
    let timer: ReturnType<typeof setTimeout> | undefined;
    let cooldownUntil = 0;
    let isFetching = false;
    let isStale = false;
    let isDisposed = false;
    const scheduleRefresh = (): void => {
      clearTimeout(timer);
      timer = setTimeout(refresh, Math.max(cooldownUntil - performance.now(), isStale ? 0 : POLL_INTERVAL_MS));
    };
    const refresh = async (): Promise<void> => {
      const startedAt = performance.now();
      isFetching = true;
      isStale = false;
      let error: ApiError | undefined;
      try {
        data = await fetchData(data);
      } catch (cause) {
        error = cause as ApiError;
      }
      if (isDisposed) return;
      setState({ key, data, error });
      isFetching = false;
      const now = performance.now();
      cooldownUntil = now + Math.min(POLL_INTERVAL_MS, Math.max(MIN_COOLDOWN_MS, (now - startedAt) * COOLDOWN_FACTOR));
      scheduleRefresh();
    };
    const unsubscribe = changes.subscribe((change) => {
      if (isStale || (rollout !== undefined && change.rollout && change.rollout !== rollout)) return;
      isStale = true;
      if (!isFetching) scheduleRefresh();
    });
    void refresh();
    return () => {
      isDisposed = true;
      clearTimeout(timer);
      unsubscribe();
    };
  }, [key]);
  return state.key === key ? state : {};
}

import { createParser } from 'eventsource-parser';
import { getServerTime, sendRequest } from './client.ts';
import { Store } from './store.ts';

const RECONNECT_DELAY_MS = 2000;
/** More than two missed heartbeats. */
const IDLE_TIMEOUT_MS = 35_000;

export type Connection = { state: 'connecting' | 'live' } | { state: 'lost'; since: number };

export const connection = new Store<Connection>({ state: 'connecting' });

/** The latest change notification. Without `rollout`, any rollout may have changed. */
export const changes = new Store<{ rollout?: string }>({});

/**
 * Subscribes to server events until the returned function is called. Events only trigger refetches, so a missed event
 * is harmless. A hidden tab disconnects, because browsers allow only six connections per host.
 */
export function followEvents(): () => void {
  let controller: AbortController | undefined;
  let reconnectTimer: ReturnType<typeof setTimeout> | undefined;
  const stop = (): void => {
    clearTimeout(reconnectTimer);
    controller?.abort();
  };
  const start = async (): Promise<void> => {
    stop();
    if (document.hidden) return;
    controller = new AbortController();
    const { signal } = controller;
    await readEventStream(signal).catch(() => undefined);
    if (signal.aborted) return;
    if (connection.value.state !== 'lost') {
      connection.set({ state: 'lost', since: getServerTime() });
      changes.set({});
    }
    reconnectTimer = setTimeout(start, RECONNECT_DELAY_MS * (0.5 + Math.random()));
  };
  connection.set({ state: 'connecting' });
  document.addEventListener('visibilitychange', start);
  void start();
  return () => {
    document.removeEventListener('visibilitychange', start);
    stop();
  };
}

// EventSource cannot send a header, and a token must not go in a URL.
async function readEventStream(stopSignal: AbortSignal): Promise<void> {
  const idleController = new AbortController();
  const startIdleTimer = (): ReturnType<typeof setTimeout> => setTimeout(() => idleController.abort(), IDLE_TIMEOUT_MS);
  let idleTimer = startIdleTimer();
  try {
    const response = await sendRequest('events', { signal: AbortSignal.any([stopSignal, idleController.signal]) });
    connection.set({ state: 'live' });
    // The first message has no `rollout`, so every view refetches after a reconnect.
    const parser = createParser({ onEvent: ({ data }) => changes.set({ rollout: JSON.parse(data).rollout }) });
    const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
    for (let chunk = await reader?.read(); chunk && !chunk.done; chunk = await reader?.read()) {
      clearTimeout(idleTimer);
      idleTimer = startIdleTimer();
      parser.feed(chunk.value);
    }
  } finally {
    clearTimeout(idleTimer);
  }
}

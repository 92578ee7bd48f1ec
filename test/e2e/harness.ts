import {
  connect,
  parseRollout,
  planRollout,
  type RolloutEvent,
  type RolloutStatus,
  readStatus,
  runRollout,
  sendCommand,
  undoRollout,
} from '../../index.ts';
import type { Command } from '../../src/model/state.ts';
import { type Manifest, type Sandbox, startApiProxy, waitUntil } from '../support/index.ts';

/** A timeout that a test expects to expire, but long enough not to expire in an earlier step under CPU load. */
export const SHORT_TIMEOUT = '8s';

/**
 * Returns a kubeconfig whose proxy delays the response to the first pod write (an eviction or a handover) until
 * `check` is truthy, so that a short timeout cannot expire before the failure under test is observable.
 */
export async function interceptFirstMove(sandbox: Sandbox, check: () => unknown): Promise<string> {
  const proxy = await startApiProxy(sandbox);
  proxy.after = async ({ write, resource }) => {
    if (!write || !resource.startsWith('pods')) return;
    proxy.after = undefined;
    await waitUntil(async () => sandbox.stopped || (await check()), `${check}`);
  };
  return proxy.kubeconfig;
}

/** Connects the library to `sandbox` in this process, and records its events. `settings` apply to every rollout. */
export async function createEngine(sandbox: Sandbox, settings: Manifest = {}, kubeconfig = sandbox.kubeconfig) {
  const cluster = await connect({ kubeconfig });
  const abortController = new AbortController();
  const pendingCalls: Promise<unknown>[] = [];
  sandbox.onStop(async () => {
    abortController.abort();
    await Promise.allSettled(pendingCalls);
    cluster.close();
  });
  const createSpec = (overrides: Manifest = {}) => parseRollout(sandbox.createRollout({ ...settings, ...overrides }));
  const events: RolloutEvent[] = [];
  const options = {
    signal: abortController.signal,
    onEvent(event: RolloutEvent) {
      events.push(event);
      if (process.env.TRACE) console.log(JSON.stringify(event));
    },
  };
  const trackCall = <T>(call: Promise<T>) => {
    pendingCalls.push(call.catch(() => {}));
    return call;
  };
  const findEvents = (fields: Manifest): any[] =>
    events.filter((event: any) =>
      Object.entries(fields).every(([key, value]) => (event[key] ?? event.blocker?.[key]) === value),
    );
  return {
    cluster,
    events,
    findEvents,
    /** Resolves with the first event that matches `fields`, each on the event itself or on its blocker. */
    waitForEvent: (fields: Manifest) => waitUntil(() => findEvents(fields)[0], `the event ${JSON.stringify(fields)}`),
    planRollout: (overrides?: Manifest) => planRollout(cluster, createSpec(overrides)),
    run: (overrides?: Manifest) =>
      trackCall(runRollout(cluster, createSpec(overrides), options)) as Promise<RolloutStatus>,
    undoRollout: (type: 'abort' | 'rollback') =>
      trackCall(undoRollout(cluster, createSpec().name, type, { ...options, spec: createSpec() })),
    readStatus: () => readStatus(cluster, createSpec().name),
    sendCommand: (command: Command) => sendCommand(cluster, createSpec().name, command),
  };
}

export const getNodePhases = ({ nodes }: RolloutStatus) =>
  Object.fromEntries(nodes.map(({ name, phase }) => [name, phase]));
export const getBlockerReasons = ({ blockers }: { blockers: { reason: string }[] }) => [
  ...new Set(blockers.map(({ reason }) => reason)),
];

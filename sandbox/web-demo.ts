import { createSandboxOptions } from './cluster-fixture.ts';
import { createDemoCluster, DEMO_CANARY_SOAK } from './demo.ts';
import { isReady } from './kinds.ts';
import { createNamespace, createPdb, createStatefulSet } from './manifests.ts';
import { type Sandbox, startSandbox } from './sandbox.ts';
import { type RunningServer, startServe } from './serve.ts';
import { waitUntil } from './wait-until.ts';

export const WEB_DEMO = { rollout: 'workers-1-34', nodes: 12, brokenPod: 'payments/ledger-2' };

const STATEFUL_SET = 'payments/ledger';
const SYSTEM_NODE = 'system-1';
/** Slower than the terminal's demo, so that each phase can be seen. */
const TIME_SCALE = 2;

export interface WebDemo extends RunningServer {
  sandbox: Sandbox;
  /** Makes the crash-looping pod Ready, which clears the blocker. */
  fix(): Promise<void>;
}

/**
 * Starts the service with a rollout that a PDB blocks, because one StatefulSet replica is crash-looping. That replica
 * is outside the pool, so the rollout cannot fix it by evicting it.
 */
export async function startWebDemo(): Promise<WebDemo> {
  const cluster = createDemoCluster(WEB_DEMO.nodes);
  const zones = Object.fromEntries(Object.entries(cluster.zones).map(([zone, cpus]) => [`zone-${zone}`, cpus]));
  const options = createSandboxOptions({ ...cluster, zones }, TIME_SCALE);
  const sandbox = await startSandbox({ ...options, canarySoak: DEMO_CANARY_SOAK });
  try {
    await sandbox.addNodes([{ name: SYSTEM_NODE, pool: 'system' }]);
    await sandbox.apply(
      createNamespace('payments'),
      createStatefulSet(STATEFUL_SET, { on: ['node-5', SYSTEM_NODE, SYSTEM_NODE], startMs: 3000 }),
      createPdb(STATEFUL_SET, { maxUnavailable: 1 }),
    );
    const crashingPod = await waitUntil(() =>
      sandbox.listPods(STATEFUL_SET).find(({ metadata }) => metadata.name === 'ledger-2'),
    );
    await sandbox.kubelets.set(crashingPod, 'crashing');
    await waitUntil(() => !sandbox.listPods(STATEFUL_SET).every(isReady), `${WEB_DEMO.brokenPod} to crash`);

    const server = await startServe(sandbox);
    await server.submit({ name: WEB_DEMO.rollout, maxParallel: 2, timeouts: { drain: '24h' } });
    await server.submit({
      name: 'weekly-patches',
      after: [WEB_DEMO.rollout],
      window: { cron: '0 2 * * 6', duration: '4h', timezone: 'Europe/Berlin' },
    });
    return { ...server, sandbox, fix: () => sandbox.kubelets.set(crashingPod, 'ready') };
  } catch (error) {
    await sandbox.stop();
    throw error;
  }
}

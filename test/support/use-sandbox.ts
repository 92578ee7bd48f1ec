import { afterAll, afterEach, expect } from 'vitest';
import { listRolloutOutages, type Report } from '../../sandbox/audit/report.ts';
import { startControlPlane } from '../../sandbox/control-plane.ts';
import type { ControlPlaneOptions } from '../../sandbox/flags.ts';
import { Sandbox, type SandboxOptions } from '../../sandbox/sandbox.ts';
import { prepareClusterReset } from './cluster-reset.ts';

/** Call at the top of a file. Its tests share one control plane, and each call of the result gives an empty cluster. */
export function useSandbox(
  controlPlaneOptions: ControlPlaneOptions = {},
): (options?: SandboxOptions) => Promise<Sandbox> {
  const startSharedControlPlane = async () => {
    const controlPlane = await startControlPlane(controlPlaneOptions);
    return { controlPlane, resetCluster: await prepareClusterReset(controlPlane.api) };
  };
  let shared: ReturnType<typeof startSharedControlPlane> | undefined;
  let current: Sandbox | undefined;
  afterEach(() => current?.stop());
  afterAll(async () => (await shared)?.controlPlane.stop());
  return async (options) => {
    shared ??= startSharedControlPlane();
    const { controlPlane, resetCluster } = await shared;
    await current?.stop();
    if (current) await resetCluster();
    current = new Sandbox(controlPlane, options);
    return current.start();
  };
}

/**
 * Asserts what every finished or aborted rollout must show, and returns the report for further checks. An outage that
 * an injected fault alone explains passes. `allowDowntime` exempts workloads and Services by `namespace/name`.
 */
export async function expectSafe(
  sandbox: Sandbox,
  { allowDowntime = [] }: { allowDowntime?: string[] } = {},
): Promise<Report> {
  const report = await sandbox.audit.report();
  const { terminatedWithPods, doubleLaunches } = report;
  const outages = listRolloutOutages({ outages: report.outages.filter(({ name }) => !allowDowntime.includes(name)) });
  expect({ outages, terminatedWithPods, doubleLaunches, leakedState: await sandbox.audit.findLeakedState() }).toEqual({
    outages: [],
    terminatedWithPods: [],
    doubleLaunches: 0,
    leakedState: [],
  });
  return report;
}

import type { Report } from './audit/report.ts';
import { type ClusterFixture, createSandboxOptions, type PlannedWorkload } from './cluster-fixture.ts';
import { startNoderoll } from './command-line.ts';
import { KubectlLoop } from './kubectl-loop.ts';
import { type Sandbox, startSandbox } from './sandbox.ts';

export type DemoRun = Pick<Report, 'seconds' | 'down' | 'outageSeconds' | 'movesPerPod' | 'extraMachineSeconds'>;

const DEMO_NODE_COUNT = 6;
/** Scaled down like every other duration of the demo cluster. */
export const DEMO_CANARY_SOAK = '3s';

const STATELESS = { kind: 'Deployment', startSeconds: 1, milliCpu: 500 } as const;
const WORKLOADS: PlannedWorkload[] = [
  { name: 'web', ...STATELESS, replicas: 8, maxUnavailable: 2 },
  { name: 'api', ...STATELESS, replicas: 4, maxUnavailable: 1 },
  { name: 'db', kind: 'StatefulSet', startSeconds: 1.5, milliCpu: 1000, replicas: 3, maxUnavailable: 1 },
  { name: 'cache', ...STATELESS, replicas: 2 },
  { name: 'auth', ...STATELESS, replicas: 1 },
  { name: 'billing', ...STATELESS, replicas: 1 },
  { name: 'search', ...STATELESS, replicas: 1 },
];

/** A mixed cluster with about a tenth of realistic durations. `WORKLOADS` repeats every `DEMO_NODE_COUNT` nodes. */
export function createDemoCluster(nodes: number): ClusterFixture {
  const cpus = nodes < DEMO_NODE_COUNT ? 8 : 4;
  const suffixes = Array.from({ length: Math.floor(nodes / DEMO_NODE_COUNT) || 1 }, (_, index) =>
    index ? `-${index + 1}` : '',
  );
  return {
    name: 'demo',
    nodes,
    zones: { a: cpus, b: cpus, c: cpus },
    bootSeconds: [4.5],
    agentStartSeconds: 0.5,
    stopSeconds: 0.5,
    workloads: suffixes.flatMap((suffix) =>
      WORKLOADS.map((workload) => ({ ...workload, name: workload.name + suffix })),
    ),
  };
}

export function startDemoSandbox(nodes: number = DEMO_NODE_COUNT): Promise<Sandbox> {
  return startSandbox({ ...createSandboxOptions(createDemoCluster(nodes)), canarySoak: DEMO_CANARY_SOAK });
}

/** Upgrades two identical clusters, with a kubectl loop and with noderoll, and returns both audit results. */
export async function runDemo(printLine: (line: string) => void): Promise<{ kubectl: DemoRun; noderoll: DemoRun }> {
  printLine(`Starting a real Kubernetes control plane on this machine, with ${DEMO_NODE_COUNT} simulated nodes.`);
  const kubectl = await runAudited(async (sandbox) => {
    printLine(`It runs ${WORKLOADS.map(({ name, replicas }) => `${name} ×${replicas}`).join(', ')}, and a DaemonSet.`);
    printLine('\nFirst, the usual loop: add a node, kubectl drain an old one, terminate it.');
    let reportedCount = 0;
    await new KubectlLoop(sandbox).replaceSerially(({ name }) => {
      const downWorkloads = sandbox.audit.findEvents({ type: 'down' }).map(({ workload }) => workload);
      const down = downWorkloads.slice(reportedCount);
      reportedCount = downWorkloads.length;
      printLine(`  ${name} replaced${down.length > 0 ? `, taking down ${down.join(' and ')}` : ''}`);
    });
  });
  printLine(
    `\nNow the same cluster again, with noderoll run at its default settings and a ${DEMO_CANARY_SOAK} soak.\n`,
  );
  const noderoll = await runAudited(async (sandbox) => {
    const args = ['run', '-f', sandbox.writeRolloutFile(), '--yes', '--output', 'json'];
    const { status } = await startNoderoll(sandbox, args, {}, 'inherit').done;
    if (status !== 0) throw new Error(`noderoll run exited with status ${status}.`);
  });
  return { kubectl, noderoll };
}

async function runAudited(runRollout: (sandbox: Sandbox) => Promise<void>): Promise<DemoRun> {
  const sandbox = await startDemoSandbox();
  try {
    await runRollout(sandbox);
    const { seconds } = await sandbox.audit.report();
    await new KubectlLoop(sandbox).waitUntilRecovered();
    const { down, outageSeconds, movesPerPod, extraMachineSeconds } = await sandbox.audit.report();
    return { seconds, down, outageSeconds, movesPerPod, extraMachineSeconds };
  } finally {
    await sandbox.stop();
  }
}

import type { Manifest } from './kinds.ts';
import { createDaemonSet, createDeployment, createPdb, createService, createStatefulSet } from './manifests.ts';
import type { SandboxOptions } from './sandbox.ts';

export interface PlannedWorkload {
  name: string;
  /** A StatefulSet gets required pod anti-affinity. */
  kind: 'Deployment' | 'StatefulSet';
  replicas: number;
  milliCpu: number;
  startSeconds: number;
  /** The `maxUnavailable` of its PDB. If undefined, it has no PDB. */
  maxUnavailable?: number;
}

/** A deterministic cluster: every sandbox built from it has the same pod placement and boot times. */
export interface ClusterFixture {
  name: string;
  nodes: number;
  /** The CPU count of a machine, by zone. Nodes are assigned to zones round-robin. */
  zones: Record<string, number>;
  /** Assigned to launches round-robin. */
  bootSeconds: number[];
  agentStartSeconds: number;
  stopSeconds: number;
  workloads: PlannedWorkload[];
}

export const DAEMON_MILLI_CPU = 100;

export function getFixtureNodes({ nodes, zones }: ClusterFixture): { name: string; zone: string; milliCpu: number }[] {
  const cpusByZone = Object.entries(zones);
  return Array.from({ length: nodes }, (_, index) => {
    const [zone = '', cpus = 0] = cpusByZone[index % cpusByZone.length] ?? [];
    return { name: `node-${index + 1}`, zone, milliCpu: cpus * 1000 };
  });
}

/** Returns the node of each replica. Like the scheduler, it spreads replicas and prefers less loaded nodes. */
export function computePlacement(fixture: ClusterFixture): Map<PlannedWorkload, string[]> {
  const nodes = getFixtureNodes(fixture).map((node) => ({ ...node, usedMilliCpu: DAEMON_MILLI_CPU }));
  const placeReplicas = (workload: PlannedWorkload): string[] => {
    const replicaCountByNode = new Map<string, number>();
    const getLoadScore = ({ name, usedMilliCpu, milliCpu }: (typeof nodes)[number]): number =>
      (replicaCountByNode.get(name) ?? 0) + usedMilliCpu / milliCpu;
    return Array.from({ length: workload.replicas }, () => {
      const feasibleNodes = nodes.filter(
        ({ name, usedMilliCpu, milliCpu }) =>
          usedMilliCpu + workload.milliCpu <= milliCpu &&
          !(workload.kind === 'StatefulSet' && replicaCountByNode.has(name)),
      );
      if (feasibleNodes.length === 0)
        throw new Error(`Fixture "${fixture.name}" has insufficient capacity for "${workload.name}".`);
      const best = feasibleNodes.reduce((a, b) => (getLoadScore(b) < getLoadScore(a) ? b : a));
      best.usedMilliCpu += workload.milliCpu;
      replicaCountByNode.set(best.name, (replicaCountByNode.get(best.name) ?? 0) + 1);
      return best.name;
    });
  };
  return new Map(
    fixture.workloads
      .toSorted((a, b) => b.milliCpu - a.milliCpu)
      .map((workload) => [workload, placeReplicas(workload)]),
  );
}

/** `scale` multiplies every duration. */
export function createSandboxOptions(fixture: ClusterFixture, scale = 1): SandboxOptions {
  const toScaledMs = (seconds: number): number => Math.round(seconds * scale * 1000);
  const createManifests = ([workload, on]: [PlannedWorkload, string[]]): Manifest[] => {
    const { name, kind, milliCpu, startSeconds, maxUnavailable } = workload;
    const options = { on, cpu: `${milliCpu}m`, startMs: toScaledMs(startSeconds) };
    return [
      kind === 'Deployment' ? createDeployment(name, options) : createStatefulSet(name, { ...options, apart: true }),
      createService(name),
      ...(maxUnavailable === undefined ? [] : [createPdb(name, { maxUnavailable })]),
    ];
  };
  return {
    zones: Object.keys(fixture.zones),
    nodes: getFixtureNodes(fixture).map(({ zone }) => ({ zone })),
    podStopMs: toScaledMs(fixture.stopSeconds),
    setupTimeoutMs: 90_000 + fixture.nodes * 3000,
    onLaunch(machine) {
      const { bootSeconds, nodes, zones } = fixture;
      machine.allocatable.cpu = String(zones[machine.zone]);
      machine.bootMs = toScaledMs(bootSeconds.at((machine.serial - nodes - 1) % bootSeconds.length) ?? 0);
    },
    workloads: [
      createDaemonSet('agent', { cpu: `${DAEMON_MILLI_CPU}m`, startMs: toScaledMs(fixture.agentStartSeconds) }),
      ...[...computePlacement(fixture)].map(createManifests),
    ],
  };
}

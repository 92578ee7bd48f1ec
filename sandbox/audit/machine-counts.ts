import { isReady } from '../kinds.ts';
import type { Machine } from '../machine.ts';
import type { SandboxState } from '../sandbox-state.ts';
import type { MachineStatistics } from './report.ts';
import { requiresEviction } from './workloads.ts';

const isActive = ({ state }: Machine): boolean => state === 'pending' || state === 'running';

/** Tracks the minimum and maximum machine counts of the fleet. */
export class MachineCounts {
  private readonly readyNodes = new Set<string>();
  private readonly cordonedNodes = new Set<string>();
  private initialMachines = new Set<Machine>();
  private outdatedAtStart = new Set<Machine>();
  private initialLaunchCount = 0;
  private extraMachineCount = 0;
  private sampledAt = performance.now();
  private terminations = 0;
  private peakExtraMachines = 0;
  private extraMachineSeconds = 0;
  private minReadyMachines = 0;
  private maxCordonedCount = 0;
  private readonly state: SandboxState;

  constructor(state: SandboxState) {
    this.state = state;
    state.nodes.onChange((node, _previous, isDeleted) => {
      const { providerID, unschedulable } = node.spec;
      const updateMembership = (set: Set<string>, isMember: boolean): boolean =>
        set.has(providerID) !== isMember && Boolean(isMember ? set.add(providerID) : set.delete(providerID));
      const changes = [
        updateMembership(this.readyNodes, !isDeleted && isReady(node)),
        updateMembership(this.cordonedNodes, !isDeleted && !!unschedulable),
      ];
      if (changes.includes(true)) this.recordSample();
    });
    state.fleet.on('launch', () => this.recordSample()).on('gone', () => this.recordSample());
    state.fleet.on('down', (_machine, reason) => {
      if (reason === 'terminate') this.terminations++;
      this.recordSample();
    });
  }

  resetBaseline(): void {
    const { fleet } = this.state;
    this.initialMachines = new Set(fleet.list().filter(isActive));
    this.outdatedAtStart = new Set(fleet.listOutdated());
    this.initialLaunchCount = fleet.history.length;
    this.extraMachineCount =
      this.terminations =
      this.peakExtraMachines =
      this.extraMachineSeconds =
      this.maxCordonedCount =
        0;
    this.minReadyMachines = Infinity;
    this.recordSample();
  }

  report(): MachineStatistics {
    this.recordSample();
    const launched = this.state.fleet.history.slice(this.initialLaunchCount);
    const replaceable = [...this.initialMachines].filter(
      (machine) => this.outdatedAtStart.has(machine) || !isActive(machine),
    );
    const lost = launched.filter((machine) => machine.launchFailure || machine.neverJoins || machine.lost);
    const { terminations, peakExtraMachines, extraMachineSeconds, minReadyMachines, maxCordonedCount } = this;
    return {
      launches: launched.length,
      doubleLaunches: Math.max(0, launched.length - replaceable.length - lost.length),
      terminations,
      peakExtraMachines,
      extraMachineSeconds,
      minReadyMachines,
      maxCordonedCount,
    };
  }

  /** Lists the new machines that have no evictable pod and exceed the initial size of both the fleet and their zone. */
  getSurgeMachines(): string[] {
    const machines = this.state.fleet.list().filter(isActive);
    const countInZone = (candidates: Machine[], zone: string): number =>
      candidates.filter((machine) => machine.zone === zone).length;
    return machines
      .filter(
        (machine) =>
          !this.initialMachines.has(machine) && !this.state.getPodsOnNode(machine.name).some(requiresEviction),
      )
      .filter(({ zone }) => countInZone(machines, zone) > countInZone([...this.initialMachines], zone))
      .slice(0, Math.max(0, machines.length - this.initialMachines.size))
      .map(({ name }) => `machine ${name}: surge`);
  }

  private recordSample(): void {
    const now = performance.now();
    const machines = this.state.fleet.history.filter(isActive);
    const ready = machines.filter(({ alive, providerID }) => alive && this.readyNodes.has(providerID));
    const cordoned = machines.filter(({ providerID }) => this.cordonedNodes.has(providerID));
    this.extraMachineSeconds += (this.extraMachineCount * (now - this.sampledAt)) / 1000;
    this.sampledAt = now;
    this.extraMachineCount = Math.max(0, machines.length - this.initialMachines.size);
    this.peakExtraMachines = Math.max(this.peakExtraMachines, this.extraMachineCount);
    this.minReadyMachines = Math.min(this.minReadyMachines, ready.length);
    this.maxCordonedCount = Math.max(this.maxCordonedCount, cordoned.length);
  }
}

import type { Client } from './client.ts';
import { Fleet, type FleetOptions } from './fleet.ts';
import { Informer } from './informer.ts';
import type { Manifest } from './kinds.ts';
import { Scope } from './scope.ts';

/** The state that the simulators and the auditor share: the fleet, and informers for pods, nodes, Services and PDBs. */
export class SandboxState {
  readonly scope = new Scope();
  readonly fleet: Fleet;
  readonly pods: Informer;
  readonly nodes: Informer;
  readonly services: Informer;
  readonly pdbs: Informer;
  /** The UIDs of pods whose containers have exited, before their status is written. */
  readonly exited = new Set<string>();
  private readonly informers: Informer[];
  private readonly podsByNode = new Map<string, Map<string, Manifest>>();
  readonly api: Client;

  constructor(api: Client, options: FleetOptions) {
    this.api = api;
    this.fleet = new Fleet(this.scope, options);
    this.nodes = new Informer(api, 'Node');
    this.pods = new Informer(api, 'Pod');
    this.services = new Informer(api, 'Service');
    this.pdbs = new Informer(api, 'PodDisruptionBudget');
    this.informers = [this.pods, this.nodes, this.services, this.pdbs];
    this.pods.onChange((pod, _previous, isDeleted) => {
      const { nodeName } = pod.spec;
      if (!nodeName) return;
      const pods = this.podsByNode.get(nodeName) ?? new Map();
      this.podsByNode.set(nodeName, pods);
      if (isDeleted) pods.delete(pod.metadata.uid);
      else pods.set(pod.metadata.uid, pod);
    });
  }

  getPodsOnNode(node: string): Manifest[] {
    return [...(this.podsByNode.get(node)?.values() ?? [])];
  }

  async start(): Promise<void> {
    await Promise.all(this.informers.map((informer) => informer.start()));
  }

  async waitForSync(): Promise<void> {
    await Promise.all(this.informers.map((informer) => informer.waitForSync()));
  }

  async stop(): Promise<void> {
    for (const informer of this.informers) informer.stop();
    await this.scope.stop();
  }
}

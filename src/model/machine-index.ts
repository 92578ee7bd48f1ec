import type { Node } from './node.ts';
import type { Inventory, Machine } from './provider.ts';
import type { Snapshot } from './snapshot.ts';

const byProviderId = ({ providerID }: Node): string[] => (providerID ? [providerID.toLowerCase()] : []);

/** A provider's inventory, joined to the cluster's Nodes. */
export class MachineIndex {
  private readonly byId = new Map<string, Machine>();
  private readonly byNode = new Map<string, Machine>();
  readonly inventory: Inventory;

  constructor(inventory: Inventory = { machines: [] }) {
    this.inventory = inventory;
    for (const machine of inventory.machines) {
      this.byId.set(machine.id, machine);
      const key = machine.nodeName ? `name ${machine.nodeName}` : machine.providerID?.toLowerCase();
      // If two machines share a key, the one that is not terminating takes precedence.
      if (key && !(this.byNode.has(key) && machine.state === 'terminating')) this.byNode.set(key, machine);
    }
  }

  get(id: string | undefined): Machine | undefined {
    return this.byId.get(id ?? '');
  }

  getByLaunchKey(key: string): Machine | undefined {
    return this.inventory.machines.find((machine) => machine.key === key);
  }

  getByNode(node: Node): Machine | undefined {
    return this.byNode.get(node.providerID?.toLowerCase() ?? '') ?? this.byNode.get(`name ${node.name}`);
  }
}

export function getMachineNodes(snapshot: Snapshot, { nodeName, providerID = '' }: Machine): Node[] {
  if (nodeName) return [snapshot.nodes.getByName(nodeName) ?? []].flat();
  return [...snapshot.nodes.getByIndex(byProviderId, providerID.toLowerCase())];
}

import type { Node } from '../model/node.ts';
import type { Table } from '../model/table.ts';

/** The nodes that differ from the snapshot's, by name. A removed node is undefined. */
type Changes = Map<string, Node | undefined>;

/** The compacted changes, and the resulting nodes by label key and value. Shared between forks. */
interface CompactedState {
  changes: Changes;
  groups: Map<string, Map<string, Node[]>>;
}

/** Each domain search scans the recent changes, whereas compacting them regroups every node. */
const MAX_RECENT_CHANGE_COUNT = 128;

/** A snapshot's nodes after hypothetical changes, and the domains that they form. */
export class Topology {
  private readonly table: Table<Node>;
  private compacted: CompactedState = { changes: new Map(), groups: new Map() };
  private recent: Changes = new Map();

  constructor(table: Table<Node>) {
    this.table = table;
  }

  fork(): Topology {
    const copy = new Topology(this.table);
    copy.compacted = this.compacted;
    copy.recent = new Map(this.recent);
    return copy;
  }

  set(name: string, node: Node | undefined): void {
    this.recent.set(name, node);
    if (this.recent.size <= MAX_RECENT_CHANGE_COUNT) return;
    this.compacted = { changes: new Map([...this.compacted.changes, ...this.recent]), groups: new Map() };
    this.recent = new Map();
  }

  getNode(name: string): Node | undefined {
    const changes = this.recent.has(name) ? this.recent : this.compacted.changes;
    return changes.has(name) ? changes.get(name) : this.table.getByName(name);
  }

  /** Yields the values of the label `key` on the nodes that pass `isEligible`, possibly with duplicates. */
  *listDomains(key: string, isEligible: (node: Node) => boolean): Generator<string> {
    for (const [value, nodes] of this.groupByLabel(key)) {
      if (nodes.some((node) => !this.recent.has(node.name) && isEligible(node))) yield value;
    }
    for (const node of this.recent.values()) {
      const value = node?.labels[key];
      if (node && value !== undefined && isEligible(node)) yield value;
    }
  }

  private groupByLabel(key: string): Map<string, Node[]> {
    const { changes, groups } = this.compacted;
    const cached = groups.get(key);
    if (cached) return cached;
    const grouped = new Map<string, Node[]>();
    const add = (node: Node | undefined): void => {
      const value = node?.labels[key];
      if (node && value !== undefined) grouped.getOrInsertComputed(value, () => []).push(node);
    };
    for (const node of this.table.all()) if (!changes.has(node.name)) add(node);
    for (const node of changes.values()) add(node);
    groups.set(key, grouped);
    return grouped;
  }
}

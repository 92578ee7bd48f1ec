import type { NodeStatus, RolloutStatus, SpareStatus } from '../../src/control/status.ts';
import { type DisplayState, PHASE_DISPLAY_STATES } from './phases.ts';

export interface MappedNode extends NodeStatus {
  displayState: DisplayState;
}

export interface MappedZone {
  name: string;
  nodes: MappedNode[];
}

export interface MappedPool {
  name: string;
  zones: MappedZone[];
}

/** Natural sort: node-9 precedes node-10. */
function sortByName<Item extends { name: string }>(items: Item[]): Item[] {
  return items
    .map((item) => ({ item, key: item.name.replace(/\d+/g, (digits) => digits.padStart(8, '0')) }))
    .sort((a, b) => (a.key < b.key ? -1 : 1))
    .map(({ item }) => item);
}

/** Sorts by name, so that a node's position on the map is stable. */
export function mapNodes(status: Pick<RolloutStatus, 'nodes' | 'blockers'>): MappedNode[] {
  const blocked = new Set(status.blockers.filter(({ reason }) => reason !== 'skipped').map(({ node }) => node));
  return sortByName(status.nodes).map(
    (node): MappedNode => ({
      ...node,
      displayState: blocked.has(node.name) ? 'blocked' : PHASE_DISPLAY_STATES[node.phase],
    }),
  );
}

/** `pools` gives the order in which the pools are rolled. */
export function groupNodes(nodes: MappedNode[], pools: Iterable<string>): MappedPool[] {
  const groups = new Map([...pools].map((pool) => [pool, new Map<string, MappedNode[]>()]));
  for (const node of nodes) {
    const zones = groups.get(node.pool);
    const zone = node.zone ?? '';
    if (!zones?.get(zone)?.push(node)) zones?.set(zone, [node]);
  }
  return [...groups]
    .filter(([, zones]) => zones.size > 0)
    .map(([name, zones]) => ({
      name,
      zones: sortByName([...zones].map(([name, nodes]) => ({ name, nodes }))),
    }));
}

export function countDisplayStates(nodes: MappedNode[]): Partial<Record<DisplayState, number>> {
  const counts: Partial<Record<DisplayState, number>> = {};
  for (const { displayState } of nodes) counts[displayState] = (counts[displayState] ?? 0) + 1;
  return counts;
}

export const SURGE_MACHINE_LABELS: Record<SpareStatus['state'], string> = {
  booting: 'Booting',
  joined: 'Joined, starting DaemonSets',
  verified: 'Ready for pods',
};

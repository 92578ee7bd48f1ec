import { getZone, type Node } from '../../model/node.ts';
import type { Machine } from '../../model/provider.ts';

/** Represents `node` as a machine, for providers that have no separate machine inventory. */
export function toMachine(node: Node, outdated: boolean): Machine {
  const { name, kubeletVersion } = node;
  return { id: name, nodeName: name, zone: getZone(node), version: kubeletVersion, state: 'running', outdated };
}

import type { Node } from '../model/node.ts';
import type { Pod } from '../model/pod.ts';
import type { Load } from './load.ts';
import { countPreferNoScheduleTaints } from './taints.ts';

/** The scheduler's default weights for its taint, spread and least-allocated scores. */
const WEIGHTS = { untainted: 3, spread: 2, free: 1 };

/** Approximates kube-scheduler's score of `node` for the pod. Higher is better. */
export function scoreNode({ constraints, owner }: Pod, node: Node, { owners, requested }: Load): number {
  const getFreeFraction = (resource: string): number => {
    const used = (requested[resource] ?? 0) + (constraints.requests[resource] ?? 0);
    return Math.max(0, 1 - used / (node.allocatable[resource] || 1));
  };
  const siblingCount = (owner && owners.get(owner.uid)) ?? 0;
  return (
    (countPreferNoScheduleTaints(node, constraints.tolerations) === 0 ? WEIGHTS.untainted : 0) +
    WEIGHTS.spread / (1 + siblingCount) +
    (WEIGHTS.free * (getFreeFraction('cpu') + getFreeFraction('memory'))) / 2
  );
}

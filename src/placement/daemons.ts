import type { V1Toleration } from '@kubernetes/client-node';
import type { DaemonSet } from '../model/kinds.ts';
import type { Node } from '../model/node.ts';
import type { Snapshot } from '../model/snapshot.ts';
import { getNodeSelectorFailure } from './node-selector.ts';
import { findUntoleratedTaint } from './taints.ts';

const createTolerations = (conditions: string[], effect: string): V1Toleration[] =>
  conditions.map((condition) => ({ key: `node.kubernetes.io/${condition}`, operator: 'Exists', effect }));

/** The tolerations that the DaemonSet controller adds to each of its pods. */
const ADDED_TOLERATIONS = [
  ...createTolerations(['not-ready', 'unreachable'], 'NoExecute'),
  ...createTolerations(['disk-pressure', 'memory-pressure', 'pid-pressure', 'unschedulable'], 'NoSchedule'),
];

/** The DaemonSets whose controller would start a pod on this node. */
export function getNodeDaemonSets(snapshot: Snapshot, node: Node): DaemonSet[] {
  return [...snapshot.daemonsets.all()].filter(
    ({ deletedAt, constraints }) =>
      deletedAt === undefined &&
      !getNodeSelectorFailure(constraints, node) &&
      !findUntoleratedTaint(node, [...constraints.tolerations, ...ADDED_TOLERATIONS]),
  );
}

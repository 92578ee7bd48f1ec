import type { V1TopologySpreadConstraint } from '@kubernetes/client-node';
import type { Node } from '../model/node.ts';
import { isTerminating, type Pod } from '../model/pod.ts';
import { matchesSelector, type Selector } from '../model/selector.ts';
import { getNodeSelectorFailure } from './node-selector.ts';
import type { Overlay } from './overlay.ts';
import { describePods, mergeLabelKeys } from './pod-terms.ts';
import { findFirstFailure, type NodeCheck, type Predicate, type PredicateFailure } from './predicate.ts';
import { findUntoleratedTaint } from './taints.ts';
import type { PodsByDomain } from './topology-index.ts';

type Constraint = V1TopologySpreadConstraint;

const isEmpty = ({ matchLabels = {}, matchExpressions = [] }: Selector = {}): boolean =>
  Object.keys(matchLabels).length + matchExpressions.length === 0;

/** Taints are ignored by default, which is why a cordoned node still counts as a domain. */
function isNodeEligible(
  node: Node,
  { constraints }: Pod,
  { nodeAffinityPolicy, nodeTaintsPolicy }: Constraint,
): boolean {
  if (nodeAffinityPolicy !== 'Ignore' && getNodeSelectorFailure(constraints, node)) return false;
  return nodeTaintsPolicy !== 'Honor' || !findUntoleratedTaint(node, constraints.tolerations);
}

/** Returns the smallest pod count of any domain, or 0 if fewer than `minDomains` domains have pods. */
function getMinPodCount(domains: Iterable<string>, counts: PodsByDomain, minDomains = 1): number {
  if (counts.size < minDomains) return 0;
  let minCount = Number.POSITIVE_INFINITY;
  for (const domain of domains) {
    minCount = Math.min(minCount, counts.get(domain)?.size ?? 0);
    if (minCount === 0) break;
  }
  return minCount;
}

function createSpreadCheck(
  constraint: Constraint,
  topologyKeys: readonly string[],
  pod: Pod,
  cluster: Overlay,
): NodeCheck {
  const { topologyKey, labelSelector, maxSkew, minDomains } = constraint;
  const isCounted = (node: Node): boolean =>
    topologyKeys.every((key) => key in node.labels) && isNodeEligible(node, pod, constraint);

  const { nodeSelector, affinity, tolerations } = pod.constraints;
  const counts = cluster.topologyIndex.runQuery({
    getCacheKey: () => ['spread', pod.namespace, constraint, topologyKeys, nodeSelector, affinity, tolerations],
    // The scheduler counts no pod for an empty selector.
    getCandidates: () => (isEmpty(labelSelector) ? [] : cluster.getMatchingBoundPods(pod.namespace, labelSelector)),
    getDomains: ({ pod: other, node }) => {
      const isPeer = other.namespace === pod.namespace && matchesSelector(labelSelector, other.labels);
      return isPeer && !isTerminating(other) && isCounted(node) ? [node.labels[topologyKey] ?? ''] : [];
    },
  });

  const selfMatchCount = matchesSelector(labelSelector, pod.labels) ? 1 : 0;
  const unlabelled: PredicateFailure = {
    rule: 'spread',
    message: `no label ${topologyKey}, over which the pod must spread`,
  };
  const skewed: PredicateFailure = {
    rule: 'spread',
    message: `the spread of ${describePods(labelSelector)} over ${topologyKey} would exceed maxSkew ${maxSkew}`,
  };
  let minPodCount: number | undefined;
  return (node) => {
    const domain = node.labels[topologyKey];
    if (domain === undefined) return unlabelled;
    const count = (counts.get(domain)?.size ?? 0) + selfMatchCount;
    if (count <= maxSkew) return undefined;
    minPodCount ??= getMinPodCount(cluster.topology.listDomains(topologyKey, isCounted), counts, minDomains);
    return count - minPodCount > maxSkew ? skewed : undefined;
  };
}

export const spreadPredicate: Predicate = (pod, cluster) => {
  const hardConstraints = pod.constraints.spread.filter(
    ({ whenUnsatisfiable }) => whenUnsatisfiable === 'DoNotSchedule',
  );
  if (hardConstraints.length === 0) return undefined;
  const topologyKeys = hardConstraints.map(({ topologyKey }) => topologyKey);
  const checks = hardConstraints.map((constraint) =>
    createSpreadCheck(mergeLabelKeys(constraint, pod), topologyKeys, pod, cluster),
  );
  return (node) => findFirstFailure(checks, node);
};

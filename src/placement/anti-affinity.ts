import type { V1PodAffinityTerm } from '@kubernetes/client-node';
import type { Pod } from '../model/pod.ts';
import { listRequirements } from '../model/selector.ts';
import { defineSelectorLookup, type ScopedSelector } from '../model/selector-index.ts';
import { getAntiAffinityTerms } from './anti-affinity-terms.ts';
import type { Overlay } from './overlay.ts';
import { describePods, findPodsByDomain, getListedNamespaces, matchesTerm, mergeLabelKeys } from './pod-terms.ts';
import type { Predicate, PredicateFailure } from './predicate.ts';
import type { BoundPod, PodsByDomain } from './topology-index.ts';

/** Distinguishes a namespace's label keys from a pod's. No valid label key contains a colon. */
const NAMESPACE_PREFIX = 'namespace:';

function listScopedSelectors(term: V1PodAffinityTerm, owner: Pod): ScopedSelector[] {
  const { labelSelector, namespaceSelector } = term;
  const listed = getListedNamespaces(term, owner).map((namespace) => ({ namespace, selector: labelSelector }));
  if (!labelSelector || !namespaceSelector) return listed;
  const matchExpressions = [
    ...listRequirements(labelSelector),
    ...listRequirements(namespaceSelector).map((requirement) => ({
      ...requirement,
      key: NAMESPACE_PREFIX + requirement.key,
    })),
  ];
  return [...listed, { namespace: undefined, selector: { matchExpressions } }];
}

const findPodsWithMatchingTerms = defineSelectorLookup((pod: Pod) =>
  getAntiAffinityTerms(pod).flatMap((term) => listScopedSelectors(term, pod)),
);

/** Returns the bound pods that have an anti-affinity term which selects `pod`. */
function findConflictingPods({ namespace, labels: podLabels }: Pod, cluster: Overlay): BoundPod[] {
  const labels = { ...podLabels };
  for (const [key, value] of Object.entries(cluster.snapshot.namespaces.getByName(namespace)?.labels ?? {}))
    labels[NAMESPACE_PREFIX + key] = value;
  return cluster.findBoundPods((layer) => findPodsWithMatchingTerms(layer.pods, { namespace, labels }));
}

/** Returns the pods whose anti-affinity selects `pod`, by the `key=value` of the domain that each excludes it from. */
function getConflictsByDomain(pod: Pod, cluster: Overlay): PodsByDomain {
  return cluster.topologyIndex.runQuery({
    // Omitting the labels that no term reads, such as a StatefulSet's pod name, lets replicas share one result.
    getCacheKey: () => [
      'existing-anti-affinity',
      pod.namespace,
      Object.entries(pod.labels).filter(([key]) => cluster.isAntiAffinityKey(key)),
    ],
    getCandidates: () => findConflictingPods(pod, cluster),
    getDomains: ({ pod: other, node }) =>
      getAntiAffinityTerms(other)
        .filter((term) => term.topologyKey in node.labels && matchesTerm(term, other, pod, cluster))
        .map(({ topologyKey }) => `${topologyKey}=${node.labels[topologyKey]}`),
  });
}

/** Checks the pod's own anti-affinity terms. */
export const antiAffinityPredicate: Predicate = (pod, cluster) => {
  const constraints = getAntiAffinityTerms(pod).map((declaredTerm) => {
    const term = mergeLabelKeys(declaredTerm, pod);
    const { topologyKey, labelSelector } = term;
    const message = `anti-affinity keeps the pod from ${describePods(labelSelector)} in the same ${topologyKey}`;
    const failure: PredicateFailure = { rule: 'anti-affinity', message };
    return { topologyKey, failure, domains: findPodsByDomain([term], topologyKey, pod, cluster) };
  });
  if (constraints.length === 0) return undefined;
  return ({ labels }) =>
    constraints.find(({ topologyKey, domains }) => topologyKey in labels && domains.has(labels[topologyKey] ?? ''))
      ?.failure;
};

/** Checks the anti-affinity terms of existing pods. */
export const existingAntiAffinityPredicate: Predicate = (pod, cluster) => {
  const conflicts = getConflictsByDomain(pod, cluster);
  if (conflicts.size === 0) return undefined;
  return ({ labels }) => {
    for (const key in labels) {
      const [other] = conflicts.get(`${key}=${labels[key]}`) ?? [];
      if (!other) continue;
      const name = `${other.namespace}/${other.owner?.name ?? other.name}`;
      return { rule: 'anti-affinity', message: `anti-affinity of ${name} keeps the pod out of its ${key}` };
    }
    return undefined;
  };
};

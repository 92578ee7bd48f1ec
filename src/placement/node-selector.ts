import type { V1NodeSelector, V1NodeSelectorRequirement, V1NodeSelectorTerm } from '@kubernetes/client-node';
import type { Node } from '../model/node.ts';
import type { SchedulingConstraints } from '../model/pod.ts';
import { formatSelector, meetsRequirement } from '../model/selector.ts';
import type { Predicate } from './predicate.ts';

function findUnmetRequirement(term: V1NodeSelectorTerm, node: Node): V1NodeSelectorRequirement | undefined {
  return (
    term.matchExpressions?.find((requirement) => !meetsRequirement(node.labels, requirement)) ??
    term.matchFields?.find((requirement) => !meetsRequirement({ 'metadata.name': node.name }, requirement))
  );
}

/** Describes the unmet requirements, or returns undefined if `node` matches a term. An empty term matches no node. */
export function findUnmetTerms({ nodeSelectorTerms }: V1NodeSelector, node: Node): string | undefined {
  const unmet: V1NodeSelectorRequirement[] = [];
  for (const term of nodeSelectorTerms) {
    if (!term.matchExpressions?.length && !term.matchFields?.length) continue;
    const requirement = findUnmetRequirement(term, node);
    if (!requirement) return undefined;
    unmet.push(requirement);
  }
  return (
    unmet.map((requirement) => formatSelector({ matchExpressions: [requirement] })).join(' or ') || 'an empty term'
  );
}

/** Returns why `nodeSelector` or the required node affinity excludes `node`. */
export function getNodeSelectorFailure(
  { nodeSelector, affinity }: SchedulingConstraints,
  node: Node,
): string | undefined {
  for (const key in nodeSelector) {
    if (node.labels[key] !== nodeSelector[key]) return `no label ${key}=${nodeSelector[key]}, which the pod selects`;
  }
  const required = affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution;
  const unmet = required && findUnmetTerms(required, node);
  return unmet && `outside the pod's node affinity, ${unmet}`;
}

export const nodeSelectorPredicate: Predicate =
  ({ constraints }) =>
  (node) => {
    const message = getNodeSelectorFailure(constraints, node);
    return message ? { rule: 'selector', message } : undefined;
  };

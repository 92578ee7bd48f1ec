import type { Predicate, PredicateFailure } from './predicate.ts';

const TOO_MANY_PODS: PredicateFailure = { rule: 'pod-count', message: 'too many pods' };

function formatAmount(resource: string, amount: number): string {
  if (resource === 'cpu') return `${amount}m`;
  return amount % 2 ** 20 === 0 ? `${amount / 2 ** 20}Mi` : `${amount}`;
}

export const resourcesPredicate: Predicate = (pod, cluster) => {
  // A resource that the pod does not request may be overcommitted.
  const requests = Object.entries(pod.constraints.requests)
    .filter(([, amount]) => amount > 0)
    .map(([resource, amount]) => {
      const message = `not enough free ${resource} (the pod requests ${formatAmount(resource, amount)})`;
      return { resource, amount, failure: { rule: 'resources', message } satisfies PredicateFailure };
    });
  return ({ name, allocatable }) => {
    const { pods, requested } = cluster.getLoad(name);
    if (pods.length >= (allocatable.pods ?? 0)) return TOO_MANY_PODS;
    return requests.find(({ resource, amount }) => amount + (requested[resource] ?? 0) > (allocatable[resource] ?? 0))
      ?.failure;
  };
};

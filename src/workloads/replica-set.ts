import { createCachedStrategy } from './generic.ts';
import type { WorkloadStrategy } from './strategy.ts';

/** Applies to a ReplicaSet without an owner. The pods of any other belong to the workload of that owner. */
export const replicaSetStrategy: WorkloadStrategy = {
  ...createCachedStrategy('replicasets'),
  owner: { group: 'apps', kind: 'ReplicaSet' },
  mayAwaitPodDeletion: false,
};

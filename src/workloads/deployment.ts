import { TEMPLATE_HASH } from '../model/well-known-keys.ts';
import { createCachedStrategy } from './generic.ts';
import type { WorkloadStrategy } from './strategy.ts';

export const deploymentStrategy: WorkloadStrategy = {
  ...createCachedStrategy('deployments'),
  owner: { group: 'apps', kind: 'Deployment' },
  mayAwaitPodDeletion: false,
  // 25% is the default of `rollingUpdate.maxUnavailable`.
  getDefaultMaxUnavailable: (desiredReplicas) => Math.max(1, Math.floor(desiredReplicas / 4)),
  findSurgeBlocker(snapshot, { uid }, pod) {
    if (!snapshot.deployments.get(uid)?.canSurge) return 'its update strategy is Recreate or has maxSurge: 0';
    return TEMPLATE_HASH in pod.labels ? undefined : `it has no ${TEMPLATE_HASH} label`;
  },
};

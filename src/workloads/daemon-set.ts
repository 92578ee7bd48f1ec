import type { WorkloadRef } from '../model/state.ts';
import { genericStrategy } from './generic.ts';
import type { WorkloadStrategy } from './strategy.ts';

/** It has no replica count, and its pods terminate with their machine: see safety/node-bound-pods.ts. */
export const daemonSetStrategy: WorkloadStrategy = {
  ...genericStrategy,
  owner: { group: 'apps', kind: 'DaemonSet' },
  findSurgeBlocker: () => 'a DaemonSet runs one pod per node',
};

export function createDaemonSetRef({ uid, name, namespace }: Omit<WorkloadRef, 'kind' | 'builtIn'>): WorkloadRef {
  return { uid, name, namespace, kind: daemonSetStrategy.owner.kind, builtIn: true };
}

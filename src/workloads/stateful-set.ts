import { createCachedStrategy, genericStrategy } from './generic.ts';
import { ANY_CUSTOM_GROUP, type WorkloadStrategy } from './strategy.ts';

export const statefulSetStrategy: WorkloadStrategy = {
  ...createCachedStrategy('statefulsets'),
  owner: { group: 'apps', kind: 'StatefulSet' },
  podIdentity: 'stable',
  getFirstOrdinal: (snapshot, { uid }) => snapshot.statefulsets.get(uid)?.firstOrdinal,
};

/** An operator's StatefulSet, such as OpenKruise's, also reuses pod names. Its spec is not cached. */
export const customStatefulSetStrategy: WorkloadStrategy = {
  ...genericStrategy,
  owner: { group: ANY_CUSTOM_GROUP, kind: 'StatefulSet' },
  podIdentity: 'stable',
};

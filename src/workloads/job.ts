import { genericStrategy } from './generic.ts';
import { ANY_CUSTOM_GROUP, type WorkloadStrategy } from './strategy.ts';

export const jobStrategy: WorkloadStrategy = {
  ...genericStrategy,
  owner: { group: 'batch', kind: 'Job' },
  runsToCompletion: true,
  requiresAdmission: false,
};

/** The pods of an operator's Job, such as Volcano's, may depend on each other, so their eviction needs admission. */
export const customJobStrategy: WorkloadStrategy = {
  ...genericStrategy,
  owner: { group: ANY_CUSTOM_GROUP, kind: 'Job' },
  runsToCompletion: true,
};

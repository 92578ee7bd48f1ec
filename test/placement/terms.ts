export const REQUIRED = 'requiredDuringSchedulingIgnoredDuringExecution';
export const CORDON = { key: 'node.kubernetes.io/unschedulable', effect: 'NoSchedule' };
export const TERMINATING = { deletionTimestamp: '2026-01-01T00:00:00Z' };

export const createInExpression = (key: string, ...values: string[]) => ({ key, operator: 'In', values });
export const createNodeAffinity = (...nodeSelectorTerms: object[]) => ({
  nodeAffinity: { [REQUIRED]: { nodeSelectorTerms } },
});
export const createPodAffinity = (...terms: object[]) => ({ podAffinity: { [REQUIRED]: terms } });
export const createPodAntiAffinity = (...terms: object[]) => ({ podAntiAffinity: { [REQUIRED]: terms } });
export const createVolumeNodeAffinity = (...matchExpressions: object[]) => ({
  nodeAffinity: { required: { nodeSelectorTerms: [{ matchExpressions }] } },
});

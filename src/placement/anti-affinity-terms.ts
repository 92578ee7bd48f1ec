import type { V1PodAffinityTerm } from '@kubernetes/client-node';
import type { Pod } from '../model/pod.ts';
import { listRequirements } from '../model/selector.ts';

export const getAntiAffinityTerms = (pod: Pod): V1PodAffinityTerm[] =>
  pod.constraints.affinity?.podAntiAffinity?.requiredDuringSchedulingIgnoredDuringExecution ?? [];

/** Returns the pod label keys that the required anti-affinity terms of `pod` read. */
export function listAntiAffinityKeys(pod: Pod): string[] {
  return getAntiAffinityTerms(pod).flatMap(({ labelSelector }) =>
    listRequirements(labelSelector ?? {}).map(({ key }) => key),
  );
}

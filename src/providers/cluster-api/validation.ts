import type { DeploymentClient } from './deployment.ts';
import { findCondition, type MachineDeployment, PAUSED_ANNOTATION } from './objects.ts';
import { SCALE_DOWN_ANNOTATION } from './scale-down.ts';

const GITOPS_MANAGERS = /^(argocd-|kustomize-controller|helm-controller)/;

function getReplicasManagers({ metadata }: MachineDeployment): string[] {
  const entries = metadata.managedFields ?? [];
  return entries.filter(({ fieldsV1 }) => fieldsV1?.['f:spec']?.['f:replicas']).map(({ manager }) => manager ?? '');
}

/** Returns an error message, including the fix, if the MachineDeployment's configuration is unsupported. */
export function getValidationError(
  { displayName, ref }: DeploymentClient,
  deployment: MachineDeployment,
  syncSuspended: boolean,
): string | undefined {
  const { spec, metadata } = deployment;
  const strategy = (spec.rollout?.strategy ?? spec.strategy)?.type ?? 'RollingUpdate';
  if (strategy !== 'OnDelete') {
    const field = ref.apiVersion === 'v1beta1' ? 'spec.strategy' : 'spec.rollout.strategy';
    return `${displayName} has the strategy ${strategy}, so Cluster API replaces its Machines itself. Set ${field} to {type: OnDelete}.`;
  }
  const paused = findCondition(deployment, 'Paused');
  if (!paused) return `${displayName} reports no Paused condition. noderoll needs Cluster API 1.9 or later, running.`;
  const annotations = metadata.annotations ?? {};
  const acknowledged = paused.status === 'True' && paused.observedGeneration === metadata.generation;
  // The `Paused` condition can briefly outlast noderoll's own pause, so it counts only if the Cluster caused it.
  const clusterPaused = acknowledged && !paused.message?.includes(PAUSED_ANNOTATION);
  if (spec.paused || clusterPaused || (PAUSED_ANNOTATION in annotations && !(SCALE_DOWN_ANNOTATION in annotations))) {
    return `${displayName} or its Cluster is paused. Unset spec.paused and remove the ${PAUSED_ANNOTATION} annotation.`;
  }
  const owners = getReplicasManagers(deployment);
  const riskMessage = 'Reverting spec.replicas would delete a Machine that noderoll has not drained.';
  if (owners.includes('capi-topology')) {
    return (
      `The Cluster's topology sets the replicas of ${displayName}. ${riskMessage} Give it the autoscaler's min-size and ` +
      'max-size annotations, so that it keeps its size, and then remove its replicas from the topology.'
    );
  }
  const gitOps = owners.find((owner) => GITOPS_MANAGERS.test(owner));
  if (!gitOps || syncSuspended) return undefined;
  return `${gitOps} sets the replicas of ${displayName}. ${riskMessage} Suspend its sync, and set provider.syncSuspended: true.`;
}

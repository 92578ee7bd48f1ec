import type { V1ManagedFieldsEntry, V1OwnerReference } from '@kubernetes/client-node';
import type { Json } from '../../model/provider.ts';

// The fields that noderoll reads, in both of the API versions v1beta1 and v1beta2.

export const PAUSED_ANNOTATION = 'cluster.x-k8s.io/paused';
export const DELETE_MACHINE_ANNOTATION = 'cluster.x-k8s.io/delete-machine';

type Condition = { type: string; status: string; message?: string; severity?: string; observedGeneration?: number };
type Reference = { kind: string; name: string; [field: string]: Json | undefined };

interface CapiObject<Spec, Status = object> {
  metadata: {
    name: string;
    uid: string;
    generation: number;
    creationTimestamp: string;
    deletionTimestamp?: string;
    labels?: Record<string, string>;
    annotations?: Record<string, string>;
    ownerReferences?: V1OwnerReference[];
    managedFields?: V1ManagedFieldsEntry[];
  };
  spec: Spec;
  status?: Status & { observedGeneration?: number; conditions?: Condition[]; v1beta2?: { conditions?: Condition[] } };
}

/** The template fields whose change requires new Machines. Other fields are updated in place. */
export type MachineTemplate = {
  version?: string;
  infrastructureRef: Reference;
  bootstrap: { configRef?: Reference; dataSecretName?: string };
  failureDomain?: string;
};

type Scalable = { replicas: number; template: { spec: MachineTemplate } };

export type MachineSet = CapiObject<Scalable>;

export type MachineDeployment = CapiObject<
  Scalable & {
    selector: { matchLabels?: Record<string, string> };
    paused?: boolean;
    strategy?: { type?: string };
    rolloutAfter?: string;
    rollout?: { after?: string; strategy?: { type?: string } };
  }
>;

export type CapiMachine = CapiObject<
  { providerID?: string; failureDomain?: string },
  { phase?: string; nodeRef?: { name: string }; failureMessage?: string }
>;

export function getConditions({ status }: CapiObject<unknown>): Condition[] {
  return [...(status?.v1beta2?.conditions ?? []), ...(status?.conditions ?? [])];
}

export function findCondition(object: CapiObject<unknown>, type: string): Condition | undefined {
  return getConditions(object).find((condition) => condition.type === type);
}

export function getControllerRef({ metadata }: CapiObject<unknown>): V1OwnerReference | undefined {
  return metadata.ownerReferences?.find(({ controller }) => controller);
}

export function getMachineTemplate({ spec }: CapiObject<Scalable>): MachineTemplate {
  const { version, infrastructureRef, bootstrap, failureDomain } = spec.template.spec;
  return { version, infrastructureRef, bootstrap, failureDomain };
}

export function formatVersion({ version, infrastructureRef, bootstrap, failureDomain }: MachineTemplate): string {
  const parts = [version, infrastructureRef.name, bootstrap.configRef?.name ?? bootstrap.dataSecretName, failureDomain];
  return parts.filter(Boolean).join(' ');
}

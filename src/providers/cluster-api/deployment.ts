import { type Api, ignoreNotFound } from '../../cluster/api.ts';
import { type CapiMachine, getControllerRef, type MachineDeployment, type MachineSet } from './objects.ts';

export const API_GROUP = 'cluster.x-k8s.io';

export type DeploymentRef = { apiVersion: string; namespace: string; name: string };

/** A MachineDeployment with the MachineSets and Machines that it owns. */
export interface DeploymentTree {
  deployment: MachineDeployment;
  sets: MachineSet[];
  machines: CapiMachine[];
}

export type PatchOperation = { op: 'add' | 'remove' | 'test'; path: string; value?: unknown };

export function getCollectionPath({ apiVersion, namespace }: Omit<DeploymentRef, 'name'>, plural: string): string {
  return `/apis/${API_GROUP}/${apiVersion}/namespaces/${encodeURIComponent(namespace)}/${plural}`;
}

export function getAnnotationPath(key: string): string {
  return `/metadata/annotations/${key.replace('/', '~1')}`;
}

export function createReplicasPatch(value: number): PatchOperation {
  return { op: 'add', path: '/spec/replicas', value };
}

export function getLiveMachines({ machines }: DeploymentTree, set: MachineSet): CapiMachine[] {
  return machines.filter(
    (machine) => getControllerRef(machine)?.uid === set.metadata.uid && !machine.metadata.deletionTimestamp,
  );
}

/**
 * Returns the sets' total `replicas` minus the deployment's. The controller removes this excess from the oldest set.
 */
export function countExcessReplicas({ deployment, sets }: DeploymentTree): number {
  return sets.reduce((sum, { spec }) => sum + spec.replicas, 0) - deployment.spec.replicas;
}

/** API client for one MachineDeployment in the management cluster. */
export class DeploymentClient {
  private readonly api: Api;
  readonly ref: DeploymentRef;

  constructor(api: Api, ref: DeploymentRef) {
    this.api = api;
    this.ref = ref;
  }

  get displayName(): string {
    return `MachineDeployment ${this.ref.namespace}/${this.ref.name}`;
  }

  getDeployment(): Promise<MachineDeployment> {
    return this.api.get(this.getResourcePath('machinedeployments', this.ref.name));
  }

  getMachineSet(name: string): Promise<MachineSet | undefined> {
    return ignoreNotFound(this.api.get(this.getResourcePath('machinesets', name)));
  }

  async getDeploymentTree(): Promise<DeploymentTree> {
    const deployment = await this.getDeployment();
    const labels = Object.entries(deployment.spec.selector.matchLabels ?? {});
    const query = { labelSelector: labels.map(([key, value]) => `${key}=${value}`).join() };
    // Machines are listed first, so each Machine's set is in the later MachineSet list.
    const machines = await this.api.list<CapiMachine>(getCollectionPath(this.ref, 'machines'), query);
    const labelled = await this.api.list<MachineSet>(getCollectionPath(this.ref, 'machinesets'), query);
    const sets = labelled.filter((set) => getControllerRef(set)?.uid === deployment.metadata.uid);
    const owners = new Set<string | undefined>(sets.map(({ metadata }) => metadata.uid));
    return { deployment, sets, machines: machines.filter((machine) => owners.has(getControllerRef(machine)?.uid)) };
  }

  /** Fails if `metadata.generation` has changed. A resourceVersion check would also fail on status updates. */
  patch<T extends MachineDeployment | MachineSet>(
    plural: 'machinedeployments' | 'machinesets',
    { metadata }: T,
    operations: PatchOperation[],
  ): Promise<T> {
    const generationCheck: PatchOperation = { op: 'test', path: '/metadata/generation', value: metadata.generation };
    return this.api.patch(this.getResourcePath(plural, metadata.name), [generationCheck, ...operations]);
  }

  async annotate(
    plural: 'machines' | 'machinesets',
    { metadata }: CapiMachine | MachineSet,
    key: string,
    value: string | null,
  ): Promise<void> {
    const patch = { metadata: { annotations: { [key]: value } } };
    await ignoreNotFound(this.api.patch(this.getResourcePath(plural, metadata.name), patch));
  }

  async delete({ metadata }: CapiMachine): Promise<void> {
    const body = { preconditions: { uid: metadata.uid } };
    await ignoreNotFound(this.api.request('DELETE', this.getResourcePath('machines', metadata.name), { body }));
  }

  private getResourcePath(plural: string, name: string): string {
    return `${getCollectionPath(this.ref, plural)}/${name}`;
  }
}

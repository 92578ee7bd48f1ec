// Simulates the scaling logic of Cluster API's MachineDeployment, MachineSet and Machine controllers under OnDelete.
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { type Client, ignoreStatuses } from '../../../sandbox/client.ts';
import type { Manifest } from '../../../sandbox/kinds.ts';

export const GROUP = 'cluster.x-k8s.io';
export const ZONES = ['a', 'b', 'c'];
export const LABELS = { [`${GROUP}/cluster-name`]: 'prod', [`${GROUP}/deployment-name`]: 'workers' };

const KINDS = ['MachineDeployment', 'MachineSet', 'Machine'];
const getPlural = (kind: string) => `${kind.toLowerCase()}s`;

export async function installCrds(api: Client) {
  for (const kind of KINDS) {
    const schema = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
    const versions = ['v1beta2', 'v1beta1'].map((name, index) => {
      return { name, served: true, storage: index === 0, schema, subresources: { status: {} } };
    });
    const spec = { group: GROUP, scope: 'Namespaced', names: { kind, plural: getPlural(kind) }, versions };
    const metadata = { name: `${getPlural(kind)}.${GROUP}` };
    await api.create({ kind: 'CustomResourceDefinition', metadata, spec }).catch(ignoreStatuses(409));
  }
}

const isDeleting = (machine: Manifest) => machine.metadata.deletionTimestamp !== undefined;
const hasAnnotation = (object: Manifest, annotation: string) =>
  `${GROUP}/${annotation}` in (object.metadata.annotations ?? {});
const sum = (numbers: number[]) => numbers.reduce((a, b) => a + b, 0);

export class FakeController {
  machines: Manifest[] = [];
  /** Healthy Machines that a set selected for deletion without the `delete-machine` annotation. */
  scaledInIds: string[] = [];
  /** If set, sets cannot create Machines, and report this reason. */
  blocked?: string;
  clusterPaused = false;
  /** Keeps deleted Machines waiting, as a pre-terminate hook does. */
  slowDeletion = false;
  private sequenceNumber = 0;
  private loop?: Promise<void>;
  private running = false;
  private readonly api: Client;
  readonly namespace: string;
  readonly version: string;

  constructor(api: Client, namespace: string, version: string) {
    this.api = api;
    this.namespace = namespace;
    this.version = version;
  }

  path(kind: string, name?: string) {
    return `/apis/${GROUP}/${this.version}/namespaces/${this.namespace}/${getPlural(kind)}${name ? `/${name}` : ''}`;
  }

  async list(kind: string): Promise<Manifest[]> {
    return (await this.api.request('GET', this.path(kind))).items;
  }

  patch({ kind, metadata }: Manifest, patch: Manifest, subresource = '') {
    return this.api.request('PATCH', this.path(kind, metadata.name) + subresource, patch);
  }

  create(kind: string, name: string, spec: Manifest, owner?: Manifest, metadata: Manifest = {}) {
    const apiVersion = `${GROUP}/${this.version}`;
    const ownerReferences = owner && [
      { apiVersion, kind: owner.kind, name: owner.metadata.name, uid: owner.metadata.uid, controller: true },
    ];
    const object = { apiVersion, kind, metadata: { name, labels: LABELS, ownerReferences, ...metadata }, spec };
    return this.api.request('POST', this.path(kind), object);
  }

  start() {
    this.running = true;
    this.loop = (async () => {
      // A failed reconciliation is retried, as in a real controller.
      while (this.running)
        await this.reconcileAll()
          .catch(ignoreStatuses(404, 409))
          .then(() => sleep(15));
    })();
  }

  async stop() {
    this.running = false;
    await this.loop;
  }

  async reconcileAll() {
    const [deployment] = await this.list('MachineDeployment');
    await this.reconcileDeployment(deployment!, await this.list('MachineSet'));
    const sets = await this.list('MachineSet');
    this.machines = await this.list('Machine');
    for (const set of sets) await this.reconcileSet(set);
    for (const machine of this.machines) await this.reconcileMachine(machine);
  }

  private async setStatus(object: Manifest, status: Manifest) {
    const same = Object.entries(status).every(([key, value]) => isDeepStrictEqual(object.status?.[key], value));
    if (!same) await this.patch(object, { status }, '/status');
  }

  private async scale(set: Manifest, replicas: number) {
    if (replicas !== set.spec.replicas) await this.patch(set, { spec: { replicas } });
    set.spec.replicas = replicas;
  }

  private async reconcileDeployment(deployment: Manifest, sets: Manifest[]) {
    const { generation } = deployment.metadata;
    const annotated = hasAnnotation(deployment, 'paused') ? `MachineDeployment has the ${GROUP}/paused annotation` : '';
    const message = this.clusterPaused ? 'Cluster spec.paused is set to true' : annotated;
    const conditions = [
      { type: 'Paused', status: message ? 'True' : 'False', message, observedGeneration: generation },
    ];
    await this.setStatus(deployment, this.version === 'v1beta1' ? { v1beta2: { conditions } } : { conditions });
    if (message) return;
    const { template, replicas } = deployment.spec;
    const newest =
      sets.find((set) => isDeepStrictEqual(set.spec.template, template)) ??
      (await this.create('MachineSet', `workers-${sets.length + 1}`, { replicas: 0, template }, deployment));
    const older = sets.filter((set) => set !== newest);
    const replicaCount = sum([newest, ...older].map((set) => Math.max(set.spec.replicas, set.status?.replicas ?? 0)));
    await this.scale(newest, Math.min(replicas, newest.spec.replicas + Math.max(0, replicas - replicaCount)));
    for (const set of [newest, ...older]) {
      if (hasAnnotation(set, 'disable-machine-create') === (set !== newest)) continue;
      const annotations = { [`${GROUP}/disable-machine-create`]: set === newest ? null : 'true' };
      await this.patch(set, { metadata: { annotations } });
    }
    for (const set of older) await this.scale(set, Math.min(set.spec.replicas, set.status?.replicas ?? 0));
    // The remaining excess is removed from the oldest set, regardless of `delete-machine` annotations.
    for (const set of older) {
      const excess = sum([newest, ...older].map(({ spec }) => spec.replicas)) - replicas;
      if (excess > 0) await this.scale(set, Math.max(0, set.spec.replicas - excess));
    }
  }

  private async reconcileSet(set: Manifest) {
    const paused = { type: 'Paused', status: hasAnnotation(set, 'paused') ? 'True' : 'False' };
    if (hasAnnotation(set, 'paused')) return this.setStatus(set, { conditions: [paused] });
    const ownedMachines = this.machines.filter(({ metadata }) => metadata.ownerReferences[0].uid === set.metadata.uid);
    const missing = hasAnnotation(set, 'disable-machine-create')
      ? 0
      : Math.max(0, set.spec.replicas - ownedMachines.length);
    const createdCount = this.blocked ? 0 : missing;
    for (let count = 0; count < createdCount; count++) {
      const failureDomain = ZONES[this.sequenceNumber % ZONES.length];
      const name = `${this.namespace}-workers-${++this.sequenceNumber}`;
      const spec = { ...set.spec.template.spec, failureDomain };
      await this.create('Machine', name, spec, set, { finalizers: [`machine.${GROUP}/delete`] });
    }
    const getDeletionPriority = (machine: Manifest) =>
      [isDeleting(machine), hasAnnotation(machine, 'delete-machine'), !machine.status?.nodeRef, true].indexOf(true);
    const surplus = ownedMachines
      .toSorted((a, b) => getDeletionPriority(a) - getDeletionPriority(b))
      .slice(0, Math.max(0, ownedMachines.length - set.spec.replicas));
    for (const machine of surplus.filter((machine) => !isDeleting(machine))) {
      if (getDeletionPriority(machine) > 2) this.scaledInIds.push(machine.metadata.name);
      await this.api.request('DELETE', this.path('Machine', machine.metadata.name));
    }
    const message =
      missing > createdCount
        ? `Scaling up from ${ownedMachines.length} to ${set.spec.replicas} replicas is blocked because ${this.blocked}`
        : '';
    const conditions = [{ type: 'ScalingUp', status: missing ? 'True' : 'False', message }, paused];
    await this.setStatus(set, {
      replicas: ownedMachines.length + createdCount,
      observedGeneration: set.metadata.generation,
      conditions,
    });
  }

  private async reconcileMachine(machine: Manifest) {
    const { name } = machine.metadata;
    if (isDeleting(machine)) {
      if (!this.slowDeletion) await this.patch(machine, { metadata: { finalizers: null } });
    } else if (!machine.spec.providerID) await this.patch(machine, { spec: { providerID: `metal://${name}` } });
    else await this.setStatus(machine, { phase: 'Running', nodeRef: { name } });
  }
}

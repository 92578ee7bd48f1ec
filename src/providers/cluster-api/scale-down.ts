import { pollUntil } from '../shared/poll.ts';
import {
  countExcessReplicas,
  createReplicasPatch,
  type DeploymentClient,
  type DeploymentTree,
  getAnnotationPath,
  getLiveMachines,
} from './deployment.ts';
import {
  type CapiMachine,
  DELETE_MACHINE_ANNOTATION,
  findCondition,
  getControllerRef,
  type MachineDeployment,
  type MachineSet,
  PAUSED_ANNOTATION,
} from './objects.ts';

/** Marks a MachineDeployment that noderoll has paused and whose `replicas` it has decremented. */
export const SCALE_DOWN_ANNOTATION = 'noderoll.io/shrinking';

const CONTROLLER_TIMEOUT_MS = 30_000;
const ANNOTATION_OWNER = 'noderoll';

/** Without `machine`, a vacancy is being removed. `from` is the set's previous `replicas`, used only for comparison. */
type ScaleDownIntent = { version: 1; rollout: string; machine?: { uid: string; set: string; from: number } };

function hasVacancy(tree: DeploymentTree, set: MachineSet): boolean {
  return set.spec.replicas > getLiveMachines(tree, set).length;
}

function getScaleDownIntent({ metadata }: MachineDeployment): ScaleDownIntent | undefined {
  return JSON.parse(metadata.annotations?.[SCALE_DOWN_ANNOTATION] ?? 'null') ?? undefined;
}

/**
 * Scales a MachineDeployment down by one specific Machine. Its controller would scale down the oldest set, even if the
 * annotated Machine is in another, so the deployment is paused while the correct set is decremented.
 */
export class ScaleDown {
  private readonly client: DeploymentClient;
  private readonly rollout: string;
  private readonly signal: AbortSignal;

  constructor(client: DeploymentClient, rollout: string, signal: AbortSignal) {
    this.client = client;
    this.rollout = rollout;
    this.signal = signal;
  }

  isUnfinished(deployment: MachineDeployment): boolean {
    return getScaleDownIntent(deployment)?.rollout === this.rollout;
  }

  async remove(machine: CapiMachine, initialTree: DeploymentTree): Promise<void> {
    const set = initialTree.sets.find(({ metadata }) => metadata.uid === getControllerRef(machine)?.uid);
    if (!set) throw new Error(`${machine.metadata.name} belongs to no MachineSet.`);
    const markedMachine = getLiveMachines(initialTree, set).find(
      (candidate) => candidate !== machine && DELETE_MACHINE_ANNOTATION in (candidate.metadata.annotations ?? {}),
    );
    if (markedMachine)
      throw new Error(
        `${markedMachine.metadata.name} has the annotation ${DELETE_MACHINE_ANNOTATION}, and could be deleted instead.`,
      );
    const targetMachine = { uid: machine.metadata.uid, set: set.metadata.name, from: set.spec.replicas };
    await this.withPausedDeployment(initialTree.deployment, targetMachine, async ({ sets }) => {
      const current = sets.find(({ metadata }) => metadata.uid === set.metadata.uid);
      if (current?.spec.replicas !== targetMachine.from) return;
      await this.client.annotate('machines', machine, DELETE_MACHINE_ANNOTATION, ANNOTATION_OWNER);
      await this.decrementReplicas(current);
      await this.client.delete(machine);
    });
  }

  removeVacancy(initialTree: DeploymentTree): Promise<void> {
    return this.withPausedDeployment(initialTree.deployment, undefined, async (tree) => {
      const vacantSet = tree.sets.find((set) => hasVacancy(tree, set));
      if (!vacantSet || countExcessReplicas(tree) !== 1) return;
      // A running MachineSet could fill the vacancy before the patch, and would then select a Machine to delete.
      const { name } = vacantSet.metadata;
      if (!(PAUSED_ANNOTATION in (vacantSet.metadata.annotations ?? {}))) {
        await this.client.annotate('machinesets', vacantSet, PAUSED_ANNOTATION, ANNOTATION_OWNER);
      }
      await this.waitUntil(`pause MachineSet ${name}`, async () => {
        const set = await this.client.getMachineSet(name);
        return !set || findCondition(set, 'Paused')?.status === 'True';
      });
      if (hasVacancy(await this.client.getDeploymentTree(), vacantSet)) await this.decrementReplicas(vacantSet);
    });
  }

  /** Completes a scale-down that is irreversible, and reverts any other. Returns whether it took effect. */
  async finalize(): Promise<boolean> {
    const tree = await this.client.getDeploymentTree();
    if (!this.isUnfinished(tree.deployment)) return false;
    const targetMachine = getScaleDownIntent(tree.deployment)?.machine;
    const set = tree.sets.find(({ metadata }) => metadata.name === targetMachine?.set);
    const live = set ? getLiveMachines(tree, set) : [];
    const remainingMachine = live.find(({ metadata }) => metadata.uid === targetMachine?.uid);
    const size = set?.spec.replicas ?? 0;
    const isApplied = targetMachine
      ? size < targetMachine.from && (!remainingMachine || live.length > size)
      : countExcessReplicas(tree) <= 0;
    if (remainingMachine && isApplied) await this.client.delete(remainingMachine);
    else if (remainingMachine?.metadata.annotations?.[DELETE_MACHINE_ANNOTATION] === ANNOTATION_OWNER) {
      await this.client.annotate('machines', remainingMachine, DELETE_MACHINE_ANNOTATION, null);
    }
    const pausedSets = tree.sets.filter(
      ({ metadata }) => metadata.annotations?.[PAUSED_ANNOTATION] === ANNOTATION_OWNER,
    );
    for (const pausedSet of pausedSets) await this.client.annotate('machinesets', pausedSet, PAUSED_ANNOTATION, null);
    // The controllers share a cache. If resumed with stale `replicas`, the deployment would decrement a set again.
    if (isApplied) await Promise.all(tree.sets.map((machineSet) => this.waitUntilObserved(machineSet)));
    const { deployment } = tree;
    await this.client.patch('machinedeployments', deployment, [
      { op: 'remove', path: getAnnotationPath(SCALE_DOWN_ANNOTATION) },
      ...(PAUSED_ANNOTATION in (deployment.metadata.annotations ?? {})
        ? [{ op: 'remove', path: getAnnotationPath(PAUSED_ANNOTATION) } as const]
        : []),
      ...(isApplied ? [] : [createReplicasPatch(deployment.spec.replicas + 1)]),
    ]);
    return isApplied;
  }

  private async withPausedDeployment(
    deployment: MachineDeployment,
    machine: ScaleDownIntent['machine'],
    action: (tree: DeploymentTree) => Promise<void>,
  ): Promise<void> {
    const intent: ScaleDownIntent = { version: 1, rollout: this.rollout, machine };
    // A single patch, so the annotation is present exactly when `replicas` has been decremented.
    const { metadata } = await this.client.patch('machinedeployments', deployment, [
      ...(deployment.metadata.annotations ? [] : [{ op: 'add', path: '/metadata/annotations', value: {} } as const]),
      { op: 'add', path: getAnnotationPath(SCALE_DOWN_ANNOTATION), value: JSON.stringify(intent) },
      { op: 'add', path: getAnnotationPath(PAUSED_ANNOTATION), value: ANNOTATION_OWNER },
      createReplicasPatch(deployment.spec.replicas - 1),
    ]);
    try {
      await this.waitUntil(`pause ${this.client.displayName}`, async () => {
        const paused = findCondition(await this.client.getDeployment(), 'Paused');
        return paused?.status === 'True' && (paused.observedGeneration ?? 0) >= metadata.generation;
      });
      const tree = await this.client.getDeploymentTree();
      if (countExcessReplicas(tree) <= 1) await action(tree);
    } catch (error) {
      await this.finalize().catch(() => {});
      throw error;
    }
    if (!(await this.finalize()))
      throw new Error(`${this.client.displayName} changed while noderoll was lowering its size.`);
  }

  private async decrementReplicas(set: MachineSet): Promise<void> {
    await this.client.patch('machinesets', set, [createReplicasPatch(set.spec.replicas - 1)]);
  }

  private async waitUntilObserved(set: MachineSet): Promise<void> {
    const { name, generation } = set.metadata;
    const isObserved = (current?: MachineSet): boolean =>
      !current || (current.status?.observedGeneration ?? 0) >= generation;
    if (!isObserved(set))
      await this.waitUntil(`reconcile MachineSet ${name}`, async () =>
        isObserved(await this.client.getMachineSet(name)),
      );
  }

  private async waitUntil(description: string, predicate: () => Promise<boolean>): Promise<void> {
    await pollUntil(predicate, Boolean, {
      timeoutMs: CONTROLLER_TIMEOUT_MS,
      timeoutMessage: `The Cluster API controller did not ${description} within ${CONTROLLER_TIMEOUT_MS} ms. Check that it is running.`,
      signal: this.signal,
    });
  }
}

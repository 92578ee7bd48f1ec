import pLimit from 'p-limit';
import { hasStatus } from '../../cluster/api.ts';
import type { Inventory, LaunchRequest, Machine } from '../../model/provider.ts';
import type { ProviderContext } from '../provider.ts';
import { CachedValue } from '../shared/cached-value.ts';
import { CloudError, isRejectedRequest } from '../shared/cloud-error.ts';
import { type ResizeRequest, Resizer } from '../shared/resizer.ts';
import { createReplicasPatch, type DeploymentClient } from './deployment.ts';
import type { MachineDeployment } from './objects.ts';
import { ScaleDown } from './scale-down.ts';
import { createSnapshot, type DeploymentSnapshot, findOutdatedMachineNames, type TemplateTarget } from './snapshot.ts';

const LIST_CACHE_TTL_MS = 250;
/** Reads are consistent, and the generation check rejects a second patch based on the same snapshot. */
const MAX_READ_LAG_MS = 1000;

/** The Machines of one MachineDeployment, with idempotent launches. */
export class MachinePool {
  private readonly changeMutex = pLimit(1);
  private readonly snapshot: CachedValue<DeploymentSnapshot>;
  private readonly resizer: Resizer<DeploymentSnapshot>;
  private readonly scaleDown: ScaleDown;
  private readonly client: DeploymentClient;
  private readonly getRejectionReason: (deployment: MachineDeployment) => string | undefined;
  private readonly context: ProviderContext;

  /** @param getRejectionReason Returns an error message if the deployment would not launch the rollout's target. */
  constructor(
    client: DeploymentClient,
    getRejectionReason: (deployment: MachineDeployment) => string | undefined,
    context: ProviderContext,
  ) {
    this.client = client;
    this.getRejectionReason = getRejectionReason;
    this.context = context;
    this.scaleDown = new ScaleDown(client, context.rollout, context.signal);
    this.snapshot = new CachedValue(
      async () => createSnapshot(await client.getDeploymentTree(), client.displayName, context.getAllNodes()),
      LIST_CACHE_TTL_MS,
    );
    this.resizer = new Resizer<DeploymentSnapshot>(
      `cluster-api/${client.ref.namespace}/${client.ref.name}`,
      {
        read: () => this.snapshot.refresh(),
        resize: (change) => this.resize(change),
        remove: async ({ id }, { tree }) => {
          const machine = tree.machines.find(({ metadata }) => metadata.name === id);
          if (machine) await this.scaleDown.remove(machine, tree);
        },
        isRejection: isRejectedRequest,
        maxReadLagMs: MAX_READ_LAG_MS,
      },
      context,
    );
  }

  async list(target: TemplateTarget): Promise<Inventory> {
    const snapshot = await this.snapshot.get();
    const isIdle = this.changeMutex.activeCount + this.changeMutex.pendingCount === 0;
    // An interrupted scale-down may never be retried, and would block every launch.
    if (isIdle && this.scaleDown.isUnfinished(snapshot.tree.deployment) && this.isLeader()) await this.recover();
    const outdatedIds = findOutdatedMachineNames(snapshot.tree, target);
    const inventory = await this.resizer.list(snapshot);
    return {
      ...inventory,
      machines: inventory.machines.map((machine) => ({ ...machine, outdated: outdatedIds.has(machine.id) })),
    };
  }

  async launch(request: LaunchRequest): Promise<undefined> {
    await this.runChange(() => this.resizer.launch(request));
  }

  cancelLaunch(key: string): Promise<void> {
    return this.runChange(() => this.resizer.cancelLaunch(key));
  }

  terminate(machine: Machine): Promise<void> {
    return this.runChange(() => this.resizer.terminate(machine));
  }

  recover(): Promise<void> {
    return this.runChange(async () => {});
  }

  private runChange<T>(action: () => Promise<T>): Promise<T> {
    return this.snapshot.invalidateAfter(
      this.changeMutex(async () => {
        if (this.scaleDown.isUnfinished(await this.client.getDeployment())) await this.scaleDown.finalize();
        return action();
      }),
    );
  }

  private async resize({ launch, size, snapshot: { tree } }: ResizeRequest<DeploymentSnapshot>): Promise<void> {
    if (!launch) return this.scaleDown.removeVacancy(tree);
    const rejectionReason = this.getRejectionReason(tree.deployment);
    if (rejectionReason) throw new CloudError(rejectionReason, 409);
    await this.client.patch('machinedeployments', tree.deployment, [createReplicasPatch(size)]).catch((error) => {
      throw hasStatus(error, 400, 403, 409, 422, 429) ? new CloudError(error.message, 409) : error;
    });
  }

  private isLeader(): boolean {
    try {
      this.context.assertLeading();
      return true;
    } catch {
      return false;
    }
  }
}

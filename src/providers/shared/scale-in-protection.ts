import { setTimeout as sleep } from 'node:timers/promises';
import { getErrorMessage } from '../../model/errors.ts';
import type { Machine } from '../../model/provider.ts';
import type { ProviderContext } from '../provider.ts';
import { CloudError } from './cloud-error.ts';
import { computeDigest, packDigests, unpackDigests } from './digest.ts';
import { isLive } from './launch-log.ts';
import { pollUntil } from './poll.ts';

/** How long after a write a read may still show the previous state. */
const MAX_READ_LAG_MS = 10_000;
const CONVERGENCE_TIMEOUT_MS = 60_000;

export interface ProtectionSnapshot {
  size: number;
  machines: (Machine & { isProtected: boolean })[];
  /** The cloud is running an operation that may add a machine to `machines`. */
  isScaling: boolean;
  setSize(size: number): Promise<void>;
}

export interface ProtectablePool {
  readSnapshot(): Promise<ProtectionSnapshot>;
  setProtection(machineIds: string[], isProtected: boolean): Promise<void>;
}

/** `machines` holds the ID digests of the machines that noderoll protected. `changedAt` is in epoch ms. */
type ProtectionState = { machines: string; changedAt: number };

const getLiveMachines = ({ machines }: ProtectionSnapshot): ProtectionSnapshot['machines'] => machines.filter(isLive);

/**
 * Decrements a pool's size to cancel a launch that has no machine. If the machine starts concurrently, the cloud
 * selects one to terminate, so every existing machine is protected from scale-in until `restore`.
 */
export class ScaleInProtection {
  private readonly stateKey: string;
  private readonly poolName: string;
  private readonly pool: ProtectablePool;
  private readonly context: ProviderContext;

  constructor(poolName: string, pool: ProtectablePool, context: ProviderContext) {
    this.poolName = poolName;
    this.pool = pool;
    this.context = context;
    this.stateKey = `protected/${poolName}`;
  }

  /** Throws a `CloudError` with status 409, and leaves the size unchanged, if the pool cannot shrink to `size` safely. */
  async decrementSize(size: number): Promise<void> {
    const protectedIds = await this.protectMachines();
    const snapshot = await this.waitUntil('report scale-in protection', ({ machines }) =>
      machines.every((machine) => machine.isProtected || !isLive(machine) || !protectedIds.has(machine.id)),
    );
    const machines = getLiveMachines(snapshot);
    if (snapshot.size !== size + 1 || machines.length > size || machines.some(({ isProtected }) => !isProtected)) {
      throw new CloudError(`The size or machines of ${this.poolName} changed before its size was set to ${size}.`, 409);
    }
    await this.saveState([]);
    await snapshot.setSize(size);
    // The size has changed, so a later error must not carry a status that marks the write as rejected.
    const machineCount = await this.coverExcessMachines((current) => current.size !== snapshot.size).catch((error) => {
      throw new CloudError(getErrorMessage(error));
    });
    if (machineCount !== undefined) {
      throw new CloudError(`A machine started in ${this.poolName}, so its size was reset to ${machineCount}.`, 409);
    }
  }

  /** Removes the protection that `decrementSize` added. Machines that were already protected stay protected. */
  async restore(): Promise<void> {
    const state = this.getState();
    if (!state) return;
    const { signal, log, providerState } = this.context;
    const remainingLagMs = Math.min(state.changedAt - Date.now(), 0) + MAX_READ_LAG_MS;
    if (remainingLagMs > 0) await sleep(remainingLagMs, undefined, { signal });
    const machineCount = await this.coverExcessMachines(() => true);
    if (machineCount !== undefined) {
      log.warn(`The size of ${this.poolName} was raised to its machine count, ${machineCount}, to prevent a scale-in.`);
    }
    const digests = unpackDigests(state.machines);
    const machines = getLiveMachines(await this.pool.readSnapshot()).filter(({ id }) => digests.has(computeDigest(id)));
    await this.pool.setProtection(
      machines.map(({ id }) => id),
      false,
    );
    await providerState.set(this.stateKey, undefined);
  }

  private async protectMachines(): Promise<Set<string>> {
    const machines = getLiveMachines(await this.pool.readSnapshot());
    const pending = machines.find(({ state }) => state === 'pending');
    if (pending) {
      throw new CloudError(`${pending.id} in ${this.poolName} is pending, and cannot be protected from scale-in.`, 409);
    }
    const machineIds = machines.filter(({ isProtected }) => !isProtected).map(({ id }) => id);
    await this.saveState(machineIds);
    await this.pool.setProtection(machineIds, true);
    return new Set(machineIds);
  }

  /** Raises the size to the live machine count if that is higher, and returns the count in that case. */
  private async coverExcessMachines(isCurrent: (snapshot: ProtectionSnapshot) => boolean): Promise<number | undefined> {
    const snapshot = await this.waitUntil('finish scaling', (current) => isCurrent(current) && !current.isScaling);
    const machineCount = getLiveMachines(snapshot).length;
    if (machineCount <= snapshot.size) return undefined;
    await snapshot.setSize(machineCount);
    await this.waitUntil(`report size ${machineCount}`, ({ size }) => size >= machineCount);
    return machineCount;
  }

  private waitUntil(
    description: string,
    predicate: (snapshot: ProtectionSnapshot) => boolean,
  ): Promise<ProtectionSnapshot> {
    return pollUntil(() => this.pool.readSnapshot(), predicate, {
      timeoutMs: CONVERGENCE_TIMEOUT_MS,
      timeoutMessage: `${this.poolName} did not ${description} within ${CONVERGENCE_TIMEOUT_MS} ms.`,
      signal: this.context.signal,
    });
  }

  private getState(): ProtectionState | undefined {
    return this.context.providerState.get(this.stateKey) as ProtectionState | undefined;
  }

  private saveState(addedIds: string[]): Promise<void> {
    const digests = unpackDigests((this.getState()?.machines ?? '') + packDigests(addedIds));
    return this.context.providerState.set(this.stateKey, { machines: [...digests].join(''), changedAt: Date.now() });
  }
}

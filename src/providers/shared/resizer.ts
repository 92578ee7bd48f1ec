import { setTimeout as sleep } from 'node:timers/promises';
import pLimit from 'p-limit';
import type { Inventory, LaunchRequest, Machine } from '../../model/provider.ts';
import type { ProviderContext } from '../provider.ts';
import {
  assignMachine,
  assignNewMachines,
  countVacancies,
  createLaunchLog,
  discardLastWrite,
  findMachineId,
  findReplacementMachine,
  getPartition,
  getSize,
  hasLaunch,
  isLive,
  type LaunchLog,
  markWriteAccepted,
  type PoolSnapshot,
  reflectsLastWrite,
  removePendingLaunch,
  resolveLastWrite,
  selectPartitionToGrow,
  type WriteIntent,
} from './launch-log.ts';
import { createUncordonDetector } from './uncordon-detector.ts';

export { type PoolSnapshot, WHOLE_POOL } from './launch-log.ts';

const MAX_READ_LAG_MS = 10_000;
const BUSY_TIMEOUT_MS = 30_000;

export interface ResizeRequest<R extends PoolSnapshot = PoolSnapshot> {
  /**
   * The new size: the current size plus the number of launches, or minus one to cancel a launch that has no machine.
   */
  size: number;
  /** The key in `PoolSnapshot.sizes` to set. */
  part: string;
  /** The snapshot that `size` is based on. Send its ETag or resourceVersion as a precondition, if it has one. */
  snapshot: R;
  /** Undefined when the size decreases. */
  launch?: LaunchRequest;
}

/** A pool with a desired size. SDK retries must be disabled for `resize` and `remove`. */
export interface ResizablePool<R extends PoolSnapshot = PoolSnapshot> {
  /** Reads from the cloud, uncached. Extend `PoolSnapshot` with the fields that writes need. */
  read(): Promise<R>;
  /**
   * Resolves once the cloud accepts `change`, with the new machine's ID if known. A decrease must not let the cloud
   * select an existing machine for termination.
   */
  resize(change: ResizeRequest<R>): Promise<string | undefined> | Promise<void>;
  /** Terminates `machine` and decrements the size. */
  remove(machine: Machine, snapshot: R): Promise<void>;
  /** Whether `error` proves that the write had no effect. Other errors are treated as a lost response. */
  isRejection?(error: unknown): boolean;
  /** The maximum time by which a read may lag behind a write. Defaults to `MAX_READ_LAG_MS`. */
  maxReadLagMs?: number;
  /** Enables batching: launches wait up to this long for a busy pool, and are then sent in one write. */
  batchTimeoutMs?: number;
}

/**
 * Implements idempotent launches on a pool that has only a desired size. Writes are serialized, persisted before they
 * are sent, and computed from a snapshot that reflects the previous write. Use one instance per pool.
 */
export class Resizer<R extends PoolSnapshot = PoolSnapshot> {
  private readonly writeMutex = pLimit(1);
  private readonly stateMutex = pLimit(1);
  private readonly queuedRequests = new Map<string, LaunchRequest>();
  /** Starts at the current time, because a killed predecessor may have written just before this process started. */
  private lastWriteAt = Date.now();
  private readonly name: string;
  private readonly pool: ResizablePool<R>;
  private readonly context: ProviderContext;

  /** @param name Identifies this pool in `providerState` keys. */
  constructor(name: string, pool: ResizablePool<R>, context: ProviderContext) {
    this.name = name;
    this.pool = pool;
    this.context = context;
  }

  /** Returns the pool's machines with their launch keys. Reads from the cloud unless `cachedSnapshot` is passed. */
  async list(cachedSnapshot?: PoolSnapshot): Promise<Inventory> {
    const snapshot = cachedSnapshot ?? (await this.pool.read());
    if (this.launchLog?.open.length)
      await this.updateLaunchLog(snapshot, (launchLog) => assignNewMachines(launchLog, snapshot));
    const { arrivals = [], open = [], last } = this.launchLog ?? {};
    const keys = new Map(arrivals);
    const { failure } = snapshot;
    // `failure` cannot apply to launches that the cloud has not accepted yet.
    const unsentKeys = last?.accepted === false ? [last.subject, ...(last.along ?? [])] : [];
    const failed = failure ? open.filter(({ key, at }) => (failure.at ?? at) >= at && !unsentKeys.includes(key)) : [];
    return {
      machines: snapshot.machines.map((machine) => ({ ...machine, key: keys.get(machine.id) ?? machine.key })),
      failedLaunches: failed.map(({ key }) => ({ key, message: failure?.message ?? '' })),
    };
  }

  launch(request: LaunchRequest): Promise<Machine | undefined> {
    if (this.pool.batchTimeoutMs === undefined) return this.runExclusively(this.createLaunchAction(request));
    this.queuedRequests.set(request.key, request);
    return this.writeMutex(async () => {
      // The request was batched into an earlier write, so it need not wait for the pool to become idle.
      if (this.launchLog && this.launchLog.last?.accepted !== false && hasLaunch(this.launchLog, request.key))
        return undefined;
      return this.runOnConsistentSnapshot(this.createLaunchAction(request));
    }).finally(() => this.queuedRequests.delete(request.key));
  }

  private createLaunchAction(
    request: LaunchRequest,
  ): (launchLog: LaunchLog, snapshot: R) => Promise<Machine | undefined> {
    const { key, zone, replaces } = request;
    return async (launchLog, snapshot) => {
      if (!hasLaunch(launchLog, key)) {
        const hasUnreservedVacancy = (partition: string): boolean =>
          countVacancies(snapshot, partition) > launchLog.open.filter((launch) => launch.part === partition).length;
        const vacantPartition =
          replaces === undefined ? undefined : Object.keys(snapshot.sizes).find(hasUnreservedVacancy);
        const replacement = replaces === undefined ? undefined : findReplacementMachine(launchLog, snapshot, replaces);
        const partition = vacantPartition ?? selectPartitionToGrow(snapshot, zone);
        const addPendingLaunches = (current: LaunchLog, batchedRequests: LaunchRequest[] = []): LaunchLog => ({
          ...current,
          open: [
            ...current.open,
            ...[request, ...batchedRequests].map(({ key, zone }) => ({ key, part: partition, zone, at: Date.now() })),
          ],
        });
        if (vacantPartition !== undefined) await this.updateLaunchLog(snapshot, addPendingLaunches);
        else if (replacement)
          await this.updateLaunchLog(snapshot, (current) => assignMachine(current, replacement.id, key));
        else {
          const batchedRequests = [...this.queuedRequests.values()].filter(
            (queuedRequest) =>
              queuedRequest.key !== key &&
              !queuedRequest.replaces &&
              !hasLaunch(launchLog, queuedRequest.key) &&
              selectPartitionToGrow(snapshot, queuedRequest.zone) === partition,
          );
          const change = {
            size: getSize(snapshot, partition) + 1 + batchedRequests.length,
            part: partition,
            snapshot,
            launch: request,
          };
          const intent = {
            kind: 'launch',
            subject: key,
            along: batchedRequests.map((queuedRequest) => queuedRequest.key),
            part: partition,
          } as const;
          await this.sendWrite(
            snapshot,
            intent,
            () => this.pool.resize(change),
            (current) => addPendingLaunches(current, batchedRequests),
          );
        }
      }
      const id = findMachineId(this.launchLog ?? launchLog, key);
      const machine = snapshot.machines.find((machine) => machine.id === id);
      return machine && { ...machine, key };
    };
  }

  cancelLaunch(key: string): Promise<void> {
    return this.runExclusively(async (launchLog, snapshot) => {
      const partition = launchLog.open.find((launch) => launch.key === key)?.part;
      if (partition === undefined) return;
      // Without a vacancy, a decrement would make the cloud terminate a machine of its choice.
      if (countVacancies(snapshot, partition) < 1) {
        await this.updateLaunchLog(snapshot, (current) => removePendingLaunch(current, key));
        return;
      }
      const change = { size: getSize(snapshot, partition) - 1, part: partition, snapshot };
      await this.sendWrite(snapshot, { kind: 'cancel', subject: key, part: partition }, () => this.pool.resize(change));
    });
  }

  terminate(target: Machine): Promise<void> {
    const { id } = target;
    const wasUncordoned = createUncordonDetector(this.context, target);
    return this.runExclusively(async (_launchLog, snapshot) => {
      const machine = snapshot.machines.find((machine) => machine.id === id);
      if (!machine || !isLive(machine)) return;
      if (wasUncordoned()) throw new Error(`The node of ${id} was uncordoned while its pool was busy.`);
      const partition = getPartition(snapshot, machine.zone);
      await this.sendWrite(snapshot, { kind: 'remove', subject: id, part: partition }, () =>
        this.pool.remove(machine, snapshot),
      );
    });
  }

  /** Runs `action` under the write mutex, with a snapshot that reflects all previous writes. */
  withConsistentSnapshot<T>(action: (snapshot: R) => Promise<T>): Promise<T> {
    return this.runExclusively((_launchLog, snapshot) => action(snapshot));
  }

  /** Returns the net size change from noderoll's writes, so callers can exclude surge machines from the pool's size. */
  getSizeDelta(): number {
    return this.launchLog?.added ?? 0;
  }

  private get launchLog(): LaunchLog | undefined {
    return this.context.providerState.get(`launches/${this.name}`) as LaunchLog | undefined;
  }

  private updateLaunchLog(snapshot: PoolSnapshot, change: (launchLog: LaunchLog) => LaunchLog): Promise<LaunchLog> {
    return this.stateMutex(async () => {
      const stored = this.launchLog;
      const next = change(stored ?? createLaunchLog(snapshot));
      if (JSON.stringify(next) !== JSON.stringify(stored))
        await this.context.providerState.set(`launches/${this.name}`, next);
      return next;
    });
  }

  private runExclusively<T>(action: (launchLog: LaunchLog, snapshot: R) => Promise<T>): Promise<T> {
    return this.writeMutex(() => this.runOnConsistentSnapshot(action));
  }

  private async runOnConsistentSnapshot<T>(action: (launchLog: LaunchLog, snapshot: R) => Promise<T>): Promise<T> {
    const snapshot = await this.readConsistentSnapshot();
    return action(
      await this.updateLaunchLog(snapshot, (launchLog) =>
        resolveLastWrite(assignNewMachines(launchLog, snapshot), snapshot),
      ),
      snapshot,
    );
  }

  private async readConsistentSnapshot(): Promise<R> {
    const { maxReadLagMs = MAX_READ_LAG_MS, batchTimeoutMs = BUSY_TIMEOUT_MS } = this.pool;
    const startedAt = Date.now();
    for (let intervalMs = 50; ; intervalMs = Math.min(intervalMs * 2, 2000)) {
      const isReadLagOver = Date.now() >= this.lastWriteAt + maxReadLagMs;
      const snapshot = await this.pool.read();
      if (!snapshot.busyReason && (isReadLagOver || !this.launchLog || reflectsLastWrite(this.launchLog, snapshot)))
        return snapshot;
      if (snapshot.busyReason && Date.now() > startedAt + batchTimeoutMs) throw new Error(snapshot.busyReason);
      await sleep(intervalMs, undefined, { signal: this.context.signal });
    }
  }

  private async sendWrite(
    snapshot: R,
    intent: Pick<WriteIntent, 'kind' | 'subject' | 'along' | 'part'>,
    send: () => Promise<unknown>,
    updateLog: (launchLog: LaunchLog) => LaunchLog = (launchLog) => launchLog,
  ): Promise<void> {
    const last = { ...intent, from: getSize(snapshot, intent.part), accepted: false };
    await this.updateLaunchLog(snapshot, (launchLog) => ({ ...updateLog(launchLog), last }));
    this.context.assertLeading();
    let id: unknown;
    try {
      id = await send();
    } catch (error) {
      if (this.pool.isRejection?.(error)) await this.updateLaunchLog(snapshot, discardLastWrite);
      throw error;
    } finally {
      this.lastWriteAt = Date.now();
    }
    await this.updateLaunchLog(snapshot, (launchLog) =>
      markWriteAccepted(launchLog, typeof id === 'string' ? id : undefined),
    );
  }
}

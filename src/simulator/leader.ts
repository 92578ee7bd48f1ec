import type { EventPort, LeaderPort } from '../model/ports.ts';
import { RESYNC_INTERVAL_MS } from '../model/ports.ts';
import type { RolloutSpec } from '../model/spec.ts';
import { RolloutController } from '../reconcilers/controller.ts';
import type { ApiServer } from './api-server.ts';
import { SimulatedCache } from './cache.ts';
import type { Cloud } from './cloud.ts';
import { createSimulatedClusterPort } from './cluster-port.ts';
import type { Connection } from './connection.ts';
import { createSimulatedPoolPort } from './pool-port.ts';
import type { RecordRepository } from './record-repository.ts';
import { SimulatedWorkQueue } from './work-queue.ts';

export interface SimulatedLeaderOptions {
  spec: RolloutSpec;
  server: ApiServer;
  cloud: Cloud;
  connection: Connection;
  repository: Pick<RecordRepository<unknown>, 'commands' | 'hasWork' | 'load' | 'createWriter'>;
  isResyncEnabled: boolean;
  createId(): string;
}

/** One leader process: the production controller, wired to simulated ports. */
export class SimulatedLeader {
  /** Undefined while the rollout is inactive. */
  controller?: RolloutController;
  private readonly options: SimulatedLeaderOptions;
  private readonly cache: SimulatedCache;
  private readonly queue: SimulatedWorkQueue;

  constructor(options: SimulatedLeaderOptions) {
    const { server, connection } = options;
    this.options = options;
    this.cache = new SimulatedCache(server, connection, {
      onChange: (change) => this.controller?.handleWatchChange(change),
      onHealthChange: () => this.controller?.handleCacheHealthChange(),
    });
    this.queue = new SimulatedWorkQueue(connection, async (key) => {
      await this.controller?.reconcile(key).catch((error) => this.logWarning(`The ${key.kind} job failed`, error));
    });
    if (options.isResyncEnabled) this.scheduleResync();
    this.handleRecordChange();
  }

  kill(): void {
    this.options.connection.isOpen = false;
  }

  /** Passes new commands to the controller, or creates one if the stored record has work. */
  handleRecordChange(): void {
    const { repository } = this.options;
    if (this.controller) this.controller.store.dispatch({ type: 'commands-received', commands: repository.commands });
    else if (repository.hasWork) {
      this.controller = this.createController();
      this.controller.start();
    }
  }

  private scheduleResync(): void {
    this.options.connection.schedule(RESYNC_INTERVAL_MS, () => {
      this.controller?.resync();
      this.scheduleResync();
    });
  }

  private logWarning(message: string, error: unknown): void {
    this.options.server.environment.emit({ type: 'warning-logged', message, error });
  }

  private createController(): RolloutController {
    const { spec, server, cloud, connection, repository, createId } = this.options;
    const { clock, emit } = server.environment;
    const record = repository.load();
    const leader: LeaderPort = {
      hostname: 'simulator',
      isShuttingDown: false,
      getWindowTime: () => clock.now(),
      getOwnedRecords: () => (this.controller ? [this.controller.record] : []),
      getUnownedRecords: () => [],
      getDependencyState: () => 'done',
      assertRollbackAllowed: async () => {},
    };
    const events: EventPort = {
      emit: (payload) => emit({ type: 'rollout-event', payload }),
      onStateStored: (state, previous) =>
        events.emit({ type: 'rollout-state', state, previous, blockers: [...record.progress.stopReasons] }),
      onInactive: () => {
        this.controller = undefined;
      },
      logWarning: (message, error) => this.logWarning(message, error),
    };
    return new RolloutController({
      record,
      spec,
      createId,
      cache: this.cache,
      queue: this.queue,
      clock: { now: () => clock.now(), sleep: (ms) => new Promise((resolve) => connection.schedule(ms, resolve)) },
      save: repository.createWriter(record, connection),
      createPool: (pool) => createSimulatedPoolPort(pool, cloud, connection),
      ports: {
        cluster: createSimulatedClusterPort(server, connection, this.cache),
        gates: { check: () => connection.send('provider', 'check-gate', () => ({ passed: true })) },
        leader,
        events,
      },
    });
  }
}

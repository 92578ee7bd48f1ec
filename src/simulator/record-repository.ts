import { isInactive } from '../../machines/phases.ts';
import type { Command, Progress, QueuedCommand, RolloutRecord } from '../model/state.ts';
import type { Connection } from './connection.ts';

/** `encode` runs on every save and `decode` only on adoption, so costly work belongs in `decode`. */
export interface RecordCodec<Encoded> {
  /** The result must not change when `record` does. */
  encode(record: RolloutRecord): Encoded;
  decode(encoded: Encoded): RolloutRecord;
}

type StoredRecord<Encoded> = { encoded: Encoded } & Pick<Progress, 'phase' | 'lastAppliedSequence'>;

/** The durable copy of one rollout's record, which is all that outlives a leader. */
export class RecordRepository<Encoded> {
  commands: readonly QueuedCommand[] = [];
  stored: StoredRecord<Encoded>;
  private readonly codec: RecordCodec<Encoded>;

  constructor(codec: RecordCodec<Encoded>, record: RolloutRecord) {
    this.codec = codec;
    this.stored = this.encode(record);
  }

  get hasWork(): boolean {
    return !isInactive(this.stored.phase) || this.commands.length > this.stored.lastAppliedSequence;
  }

  load(): RolloutRecord {
    return { ...this.codec.decode(this.stored.encoded), commands: this.commands };
  }

  appendCommand(command: Command): void {
    this.commands = [...this.commands, { ...command, sequence: this.commands.length + 1 }];
  }

  /** Returns a save function. Writes are serial, and the calls that wait together share one. */
  createWriter(record: RolloutRecord, connection: Connection): () => Promise<void> {
    let current: Promise<unknown> = Promise.resolve();
    let next: Promise<void> | undefined;
    return () => {
      next ??= current.then(() => {
        next = undefined;
        const stored = this.encode(record);
        return connection.send('kubernetes', 'save-record', () => {
          this.stored = stored;
        });
      });
      current = next.catch(() => {});
      return next;
    };
  }

  private encode(record: RolloutRecord): StoredRecord<Encoded> {
    const { phase, lastAppliedSequence } = record.progress;
    return { encoded: this.codec.encode(record), phase, lastAppliedSequence };
  }
}

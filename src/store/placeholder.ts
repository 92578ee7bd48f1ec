import { addStartTimes, type Condition } from '../../machines/blocker.ts';
import { parseTime } from '../model/object.ts';
import { createRolloutRecord } from '../model/record.ts';
import type { DrainPolicy, RolloutSpec } from '../model/spec.ts';
import type { RolloutRecord } from '../model/state.ts';
import { parseDrainPolicy } from '../spec/parse.ts';
import type { DamagedRecordError } from './damaged-record.ts';

/** A spec with no pools, for work that needs no rollout file. */
export function createEmptySpec(name: string, policy: DrainPolicy = parseDrainPolicy()): RolloutSpec {
  const canary = { nodes: 0, soak: 0 };
  return { ...policy, name, pools: [], maxBlocked: 0, canary, gates: [], after: [], notify: [] };
}

/** Represents a rollout whose record is missing or unreadable, as stopped by `conditions`. It is never stored. */
export function createPlaceholderRecord(name: string, createdAt: number, conditions: Condition[] = []): RolloutRecord {
  return createRolloutRecord(createEmptySpec(name), createdAt, {
    phase: 'stopped',
    stopReasons: addStartTimes(conditions, [], Date.now()),
  });
}

export function createDamagedPlaceholder({ rollout, object, condition }: DamagedRecordError): RolloutRecord {
  const { creationTimestamp } = object.metadata as { creationTimestamp?: Date };
  return createPlaceholderRecord(rollout, parseTime(creationTimestamp) ?? Date.now(), [condition]);
}

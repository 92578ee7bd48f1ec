import type { Condition } from '../../machines/blocker.ts';
import { getErrorMessage, InputError } from '../model/errors.ts';
import type { RolloutRecord } from '../model/state.ts';
import { decodeRecord, FORMAT, RECORD_LABEL, type RecordObject } from './codec.ts';

const FIX =
  'To clean up and replace the record: noderoll abort -f FILE (through a server: noderoll abort NAME). Then run again.';

/** A record that fails validation. A record of a newer format is not damaged, and must not be modified. */
export class DamagedRecordError extends InputError {
  readonly rollout: string;
  readonly condition: Condition;
  readonly object: RecordObject;

  constructor(object: RecordObject, problem: string) {
    super(`${problem} ${FIX}`);
    this.object = object;
    this.rollout = object.metadata.labels?.[RECORD_LABEL] ?? '';
    this.condition = { reason: 'invalid-record', message: problem, fix: FIX };
  }
}

/** Like `decodeRecord`, but throws `DamagedRecordError` for an invalid record that noderoll owns. */
export function parseRecord(object: RecordObject): RolloutRecord {
  try {
    return decodeRecord(object);
  } catch (error) {
    const isOwned = object.metadata.labels?.[RECORD_LABEL] !== undefined;
    if (!isOwned || Number(object.data?.format) > FORMAT) throw error;
    throw new DamagedRecordError(object, getErrorMessage(error));
  }
}

/** The submitted document of a damaged record, if its `about` key is still JSON. The caller must validate it. */
export function recoverSource({ object }: DamagedRecordError): RolloutRecord['source'] {
  try {
    return JSON.parse(object.data.about).source;
  } catch {
    return undefined;
  }
}

import type { Outage, OutageCause } from './report.ts';
import type { Workload } from './workloads.ts';

/** A workload, or a Service, whose `kind` is then `Service`. */
export type Subject = Workload;

/** Why a pod does not serve. */
export interface PodLoss {
  cause: OutageCause;
  pod: string;
  workload: Workload;
}

export interface OutageInterval extends PodLoss, Pick<Outage, 'fromMs' | 'toMs'> {}

export interface AvailabilityRecord extends Subject {
  serving: Set<string>;
  lowest: number;
  outages: OutageInterval[];
}

/** A pod that has been unready for longer is failing, and its removal is not the cause of an outage. */
const MAX_BRIEF_UNREADY_MS = 30_000;

/** Counts the serving pods of each subject, from the first moment at which it has one. */
export class Availability {
  readonly records = new Map<string, AvailabilityRecord>();
  private readonly recordsByPod = new Map<string, AvailabilityRecord[]>();
  private readonly unreadyPods = new Map<string, { sinceMs: number; records: AvailabilityRecord[] }>();

  /** The workload for which this pod serves. It stays the same if the pod's owner changes meanwhile. */
  findServedWorkload(uid: string): Workload | undefined {
    const record = this.recordsByPod.get(uid)?.find(({ kind }) => kind !== 'Service');
    return record && { kind: record.kind, name: record.name };
  }

  /** Records that pod `uid` serves exactly `subjects`. Returns the records whose outage began or ended. */
  updatePod(uid: string, subjects: Subject[], loss: PodLoss, nowMs: number): AvailabilityRecord[] {
    const previous = this.recordsByPod.get(uid) ?? [];
    const current = subjects.map((subject) => this.getOrCreateRecord(subject));
    if (current.length > 0) this.recordsByPod.set(uid, current);
    else this.recordsByPod.delete(uid);
    if (loss.cause !== 'pod-fault') this.attributeOpenOutages(uid, loss, nowMs);
    else if (previous.length > 0) this.unreadyPods.set(uid, { sinceMs: nowMs, records: previous });
    return [
      ...previous.filter((record) => !current.includes(record) && removePod(record, uid, loss, nowMs)),
      ...current.filter((record) => addPod(record, uid, nowMs)),
    ];
  }

  /** Makes the pods that are serving now the baseline. */
  resetBaseline(): void {
    this.unreadyPods.clear();
    for (const [key, record] of this.records) {
      record.lowest = record.serving.size;
      record.outages = [];
      if (record.lowest === 0) this.records.delete(key);
    }
  }

  private getOrCreateRecord({ kind, name }: Subject): AvailabilityRecord {
    const key = `${kind}/${name}`;
    const record = this.records.get(key) ?? { kind, name, serving: new Set(), lowest: 1, outages: [] };
    this.records.set(key, record);
    return record;
  }

  /** An outage that began with a fault is attributed to whatever removes the pod before it can recover. */
  private attributeOpenOutages(uid: string, loss: PodLoss, nowMs: number): void {
    const unready = this.unreadyPods.get(uid);
    this.unreadyPods.delete(uid);
    const isRemoval = ['eviction', 'deletion', 'machine-stop'].includes(loss.cause);
    if (!unready || !isRemoval || nowMs - unready.sinceMs > MAX_BRIEF_UNREADY_MS) return;
    for (const record of unready.records) Object.assign(findOpenOutage(record) ?? {}, loss);
  }
}

function findOpenOutage({ outages }: AvailabilityRecord): OutageInterval | undefined {
  const outage = outages.at(-1);
  return outage?.toMs === undefined ? outage : undefined;
}

/** Returns whether an outage began. */
function removePod(record: AvailabilityRecord, uid: string, loss: PodLoss, nowMs: number): boolean {
  record.serving.delete(uid);
  record.lowest = Math.min(record.lowest, record.serving.size);
  if (record.serving.size > 0) return false;
  record.outages.push({ ...loss, fromMs: nowMs });
  return true;
}

/** Returns whether an outage ended. */
function addPod(record: AvailabilityRecord, uid: string, nowMs: number): boolean {
  record.serving.add(uid);
  const outage = findOpenOutage(record);
  if (outage) outage.toMs = nowMs;
  return outage !== undefined;
}

import { setTimeout as sleep } from 'node:timers/promises';
import { getConditionKey } from '../machines/blocker.ts';
import type { RolloutEventPayload } from '../machines/events.ts';
import { isInactive } from '../machines/phases.ts';
import type { RolloutStatus } from '../src/control/status.ts';
import { InputError } from '../src/model/errors.ts';
import type { Backend } from './backends/backend.ts';
import type { Progress } from './progress.ts';

const POLL_INTERVAL_MS = 1000;
// Long enough for an API server to restart, or for another replica to take over.
const MAX_OUTAGE_MS = 60_000;

/** Polls a rollout that another process runs, until it is inactive with no `pending` command, or `signal` aborts. */
export async function followRollout(
  backend: Pick<Backend, 'getStatus'>,
  initialStatus: RolloutStatus,
  progress: Pick<Progress, 'onEvent' | 'onStatus'>,
  signal: AbortSignal,
): Promise<RolloutStatus> {
  let status = initialStatus;
  let before: RolloutStatus = { ...initialStatus, blockers: [], waits: [] };
  let lastReadAt = Date.now();
  while (!isInactive(status.state) || status.pending) {
    const at = new Date().toISOString();
    for (const change of diffStatuses(before, status)) progress.onEvent({ ...change, rollout: status.name, at });
    progress.onStatus(status);
    before = status;
    await sleep(POLL_INTERVAL_MS, undefined, { signal }).catch(() => {});
    if (signal.aborted) break;
    try {
      status = await backend.getStatus(status.name);
      lastReadAt = Date.now();
    } catch (error) {
      if (error instanceof InputError || Date.now() - lastReadAt > MAX_OUTAGE_MS) throw error;
    }
  }
  return status;
}

function* diffStatuses(before: RolloutStatus, after: RolloutStatus): Generator<RolloutEventPayload> {
  const phases = new Map(before.nodes.map(({ name, phase }) => [name, phase]));
  for (const { name, phase } of after.nodes) {
    const previous = phases.get(name) ?? 'pending';
    if (phase !== previous) yield { type: 'node-phase', node: name, phase, previous };
  }
  const oldKeys = new Set([...before.blockers, ...before.waits].map(getConditionKey));
  for (const blocker of after.blockers) if (!oldKeys.has(getConditionKey(blocker))) yield { type: 'blocked', blocker };
  for (const blocker of after.waits) if (!oldKeys.has(getConditionKey(blocker))) yield { type: 'waiting', blocker };
  const newKeys = new Set(after.blockers.map(getConditionKey));
  for (const blocker of before.blockers)
    if (!newKeys.has(getConditionKey(blocker))) yield { type: 'unblocked', blocker };
}

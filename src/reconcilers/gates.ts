import type { Condition } from '../../machines/blocker.ts';
import type { RetryState } from '../engine/retry-tracker.ts';
import type { RolloutStore } from '../engine/store.ts';
import type { GatePoint } from '../model/spec.ts';
import { warnOnce } from './failures.ts';
import type { Ports } from './ports.ts';

const MIN_GATE_INTERVAL_MS = 1000;

/** Undefined once every gate at `point` passes, and always in a rollback. The gate receives `subject` as its node. */
export async function getFailingGates(
  store: RolloutStore,
  { gates, retries }: Ports<'gates' | 'retries'>,
  point: GatePoint,
  node?: string,
  subject = node,
): Promise<RetryState | undefined> {
  const { spec, progress } = store.getState();
  const gateSpecs = spec.gates.filter(({ at }) => at === point);
  if (gateSpecs.length === 0) return undefined;
  const key = `gate:${point} ${node}` as const;
  const backoff = progress.direction === 'forward' && retries.getActiveBackoff(key);
  if (backoff) return backoff;
  const checks = gateSpecs.map(async (gate): Promise<Condition[]> => {
    const { passed, message: serverMessage } = await gates.check(gate, { rollout: spec.name, node: subject });
    const message = `The gate ${gate.name} (${point}) is failing.`;
    const fix = 'Fix what the gate checks. It is checked again every few seconds.';
    return passed ? [] : [{ reason: 'gate-red', gate: gate.name, node, message, fix, serverMessage }];
  });
  const conditions = (await Promise.all(checks)).flat();
  if (conditions.length > 0 && store.getState().progress.direction === 'forward')
    return retries.recordFailure(key, conditions, MIN_GATE_INTERVAL_MS);
  retries.clear(key);
  // The version that is being rolled back may be what fails the gate.
  for (const condition of conditions) {
    const [message, fix] = [
      `${condition.message} A rollback does not wait for it.`,
      'Check what the gate reports after the rollback.',
    ];
    warnOnce(store, `gate ${condition.gate} ${point}`, { ...condition, message, fix });
  }
  return undefined;
}

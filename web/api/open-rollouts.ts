import type { RolloutSummary } from '../../src/api/schemas.ts';
import { compareByUrgency } from '../model/health.ts';
import { readPages } from './use-pages.ts';

/** Returns every non-terminal rollout, most urgent first. */
export async function readOpenRollouts(): Promise<RolloutSummary[]> {
  const query = { state: 'queued,running,paused,stopped' };
  return (await readPages({ path: 'rollouts', field: 'rollouts', query, pageSize: 1000 })).items.sort(compareByUrgency);
}

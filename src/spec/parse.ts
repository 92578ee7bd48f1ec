import type { z } from 'zod';
import type { DrainPolicy } from '../model/spec.ts';
import { drainPolicySchema } from './drain-policy.ts';
import { validateWithSchema } from './validate.ts';

/** The `drain`, `timeouts`, `allow` and `workloads` settings alone. */
export type DrainSettings = z.input<typeof drainPolicySchema>;

export function parseDrainPolicy(value: unknown = {}): DrainPolicy {
  return validateWithSchema(drainPolicySchema, value);
}

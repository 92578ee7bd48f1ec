import type { z } from 'zod';
import { providerConfig } from '../providers/registry.ts';
import { createRolloutSchemas } from '../spec/rollout.ts';
import { validateWithSchema } from '../spec/validate.ts';

export const { poolSchema, rolloutFields, rolloutSchema } = createRolloutSchemas(providerConfig);

/** A rollout file before defaults are applied. */
export type RolloutFile = z.input<typeof rolloutSchema>;

/** A `RolloutSpec` in which the settings of each provider are typed. */
export type ParsedRollout = z.output<typeof rolloutSchema>;

/** Throws an `InputError` that names the invalid field. */
export function parseRollout(value: unknown): ParsedRollout {
  return validateWithSchema(rolloutSchema, value);
}

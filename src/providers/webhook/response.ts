import { z } from 'zod';
import type { Machine } from '../../model/provider.ts';

export const MAX_RESPONSE_BYTES = 16 * 1024 * 1024;
export const MAX_RESPONSE_DEPTH = 32;
export const MAX_INSTANCES = 50_000;
const MAX_MESSAGE_LENGTH = 1000;

const nameSchema = z.union([z.string().max(512), z.int().transform(String)], { error: 'expected a short string' });
const optionalNameSchema = nameSchema.nullish().transform((value) => value || undefined);

const instanceSchema = z.object({
  // "." and ".." are treated as relative path segments even when percent-encoded.
  id: nameSchema.refine((id) => !/^\.{0,2}$/.test(id) && !/\p{Cs}/u.test(id), 'cannot be used in a URL path'),
  providerID: optionalNameSchema,
  zone: optionalNameSchema,
  outdated: z.boolean(),
  state: z
    .string()
    .toLowerCase()
    .pipe(z.enum(['pending', 'running', 'terminating', 'failed'])),
  version: optionalNameSchema,
  key: optionalNameSchema,
  message: z
    .string()
    .nullish()
    .transform((text) => text?.slice(0, MAX_MESSAGE_LENGTH) || undefined),
});

const instanceListSchema = z.object({ instances: z.array(z.unknown()).max(MAX_INSTANCES) });

function parseWithSchema<T>(schema: z.ZodType<T>, value: unknown, path: PropertyKey[] = []): T {
  const { data, error } = schema.safeParse(value);
  const issue = error?.issues[0];
  if (!issue) return data as T;
  throw new Error(`${z.core.toDotPath([...path, ...issue.path]) || 'the response'} is invalid: ${issue.message}`);
}

function nestsDeeperThan(value: unknown, depth: number): boolean {
  if (typeof value !== 'object' || value === null) return false;
  return depth === 0 || Object.values(value).some((inner) => nestsDeeperThan(inner, depth - 1));
}

function parseJson(text: string): unknown {
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch {
    throw new Error('the response is not JSON');
  }
  if (nestsDeeperThan(value, MAX_RESPONSE_DEPTH))
    throw new Error(`the response nests deeper than ${MAX_RESPONSE_DEPTH} levels`);
  return value;
}

function assertDistinct(field: string, values: (string | undefined)[]): void {
  const seen = new Set<string>();
  for (const value of values) {
    if (value === undefined) continue;
    if (seen.has(value)) throw new Error(`two instances have the ${field} ${JSON.stringify(value)}`);
    seen.add(value);
  }
}

export function parseInstance(text: string): Machine {
  return parseWithSchema(instanceSchema, parseJson(text));
}

export function parseInstances(text: string): Machine[] {
  const listed = parseWithSchema(instanceListSchema, parseJson(text)).instances;
  const machines = listed.map((entry, index) => parseWithSchema(instanceSchema, entry, ['instances', index]));
  const live = machines.filter(({ state }) => state === 'pending' || state === 'running');
  // A duplicate `id` or `providerID` could cause the wrong machine to be terminated.
  assertDistinct(
    'id',
    machines.map(({ id }) => id),
  );
  assertDistinct(
    'providerID',
    live.map(({ providerID }) => providerID?.toLowerCase()),
  );
  return machines;
}

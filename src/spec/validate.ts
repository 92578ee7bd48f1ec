import { z } from 'zod';
import { InputError } from '../model/errors.ts';
import { coerceToSchema, type JsonSchema, type ValidationIssue } from './coerce.ts';
import { type Path, quoteKey, type Source } from './document.ts';

const MAX_REPORTED_ISSUES = 10;

const TYPE_DESCRIPTIONS: Record<string, string> = {
  string: 'text (put it in quotes)',
  int: 'a whole number',
  number: 'a number',
  boolean: 'true or false',
  array: 'a list, such as [a, b]',
  object: 'a map of settings',
  record: 'a map of settings',
};

const jsonSchemaCache = new WeakMap<z.ZodType, JsonSchema>();

/** Returns the JSON Schema of the input of `schema`. */
export function getJsonSchema(schema: z.ZodType): JsonSchema {
  const jsonSchema =
    jsonSchemaCache.get(schema) ??
    z.toJSONSchema(schema, { io: 'input', unrepresentable: 'any', override: restoreDefault });
  jsonSchemaCache.set(schema, jsonSchema);
  return jsonSchema;
}

/** Zod omits the `default` metadata of a transformed field from the JSON Schema. */
function restoreDefault({ zodSchema, jsonSchema }: { zodSchema: z.core.$ZodType; jsonSchema: JsonSchema }): void {
  const documentedDefault = z.globalRegistry.get(zodSchema)?.default;
  if (documentedDefault !== undefined) jsonSchema.default = documentedDefault;
}

/** Throws an `InputError` that lists the issues, with line numbers if `locate` is given, and includes no values. */
export function validateWithSchema<T>(schema: z.ZodType<T>, value: unknown, locate?: Source['locate']): T {
  const issues: ValidationIssue[] = [];
  const result = schema.safeParse(coerceToSchema(value, getJsonSchema(schema), issues), { error: formatIssue });
  if (result.success && issues.length === 0) return result.data;
  issues.push(...(result.error?.issues ?? []));
  const lines = issues
    .slice(0, MAX_REPORTED_ISSUES)
    .map(({ path, message }) => [locate?.(path), formatPath(path), message].filter(Boolean).join(': '));
  if (issues.length > lines.length) lines.push(`And ${issues.length - lines.length} more.`);
  throw new InputError(lines.join('\n'), formatPath(issues[0]?.path ?? []) || undefined);
}

function formatPath(path: Path): string {
  return path.map((segment) => quoteKey(segment).slice(1, -1)).join('.');
}

function formatIssue(issue: z.core.$ZodRawIssue): string | undefined {
  if (issue.input === undefined) return 'Is required.';
  if (issue.input === null) return 'Is empty. Give it a value, or remove it.';
  if (issue.code === 'invalid_type') return `Must be ${TYPE_DESCRIPTIONS[issue.expected] ?? issue.expected}.`;
  if (issue.code === 'invalid_value') return `Must be one of: ${issue.values.join(', ')}.`;
  if (issue.code === 'invalid_union' && Array.isArray(issue.options)) {
    return `Must be one of: ${issue.options.join(', ')}.`;
  }
  return undefined;
}

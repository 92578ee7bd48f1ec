import { z } from 'zod';
import { poolSchema, rolloutFields, rolloutSchema } from '../control/parse-rollout.ts';
import type { RolloutSpec } from '../model/spec.ts';
import { coerceToSchema } from '../spec/coerce.ts';
import type { Source } from '../spec/document.ts';
import { gateFields } from '../spec/gate.ts';
import { getJsonSchema, validateWithSchema } from '../spec/validate.ts';
import { checkUniqueNames, dnsLabel, text } from '../spec/values.ts';
import type { Catalog } from './config.ts';

const INLINE_SETTINGS_MESSAGE = 'A submitted rollout cannot define a command, URL or credential.';
const formatReferenceError = (section: string): string =>
  `Must be a name from the server's ${section}. ${INLINE_SETTINGS_MESSAGE}`;
const createReferenceSchema = (section: string): z.ZodString =>
  z.string(formatReferenceError(section)).trim().max(48, formatReferenceError(section));

const provider = createReferenceSchema('providers').describe("A name from the server's `providers`.");
const gate = z.union(
  [createReferenceSchema('gates'), z.strictObject({ name: dnsLabel, at: gateFields.at.optional() })],
  formatReferenceError('gates'),
);

/** The rollout file, with a catalog name replacing each setting that contains a command or URL. */
export const submissionFields = rolloutFields.extend({
  cluster: text.optional().describe("One of the server's clusters. Optional if there is only one."),
  provider: provider.optional(),
  pools: z.array(poolSchema.extend({ provider })).min(1).superRefine(checkUniqueNames).optional(),
  gates: z.array(gate).prefault([]).describe("Names from the server's `gates`, each as a string or as `{name, at}`."),
  notify: z.array(createReferenceSchema('notify')).prefault([]).describe("Names from the server's `notify`."),
});

const schemasByCatalog = new WeakMap<Catalog, z.ZodType<RolloutSpec>>();

/** Returns the canonical form of the document, so that a repeated submission compares equal. */
export function normalizeSubmission({ value, locate }: Source): z.input<typeof submissionFields> {
  assertNoInlineGates(value, locate);
  validateWithSchema(submissionFields, value, locate);
  return JSON.parse(JSON.stringify(coerceToSchema(value, getJsonSchema(submissionFields), [])));
}

/** Also applied to stored documents, because anyone who can write a ConfigMap can forge one. */
export function resolveSubmission(value: unknown, catalog: Catalog, locate?: Source['locate']): RolloutSpec {
  const schema =
    schemasByCatalog.get(catalog) ??
    submissionFields.transform((file, context) => resolveReferences(file, catalog, context)).pipe(rolloutSchema.out);
  schemasByCatalog.set(catalog, schema);
  return validateWithSchema(schema, value, locate);
}

const forbiddenProbe = z.never(INLINE_SETTINGS_MESSAGE).optional();
const gateWithoutProbe = z.looseObject({ prometheus: forbiddenProbe, http: forbiddenProbe, command: forbiddenProbe });

/** Without this check, an inline probe would be reported as an unknown key. */
function assertNoInlineGates(value: unknown, locate: Source['locate']): void {
  const gates = (value as { gates?: unknown } | null)?.gates;
  if (!Array.isArray(gates)) return;
  const objects = gates.map((entry) => (entry?.constructor === Object ? entry : {}));
  validateWithSchema(z.object({ gates: z.array(gateWithoutProbe) }), { gates: objects }, locate);
}

function resolveReferences(
  file: z.output<typeof submissionFields>,
  catalog: Catalog,
  context: z.RefinementCtx,
): z.output<typeof rolloutFields> {
  const addIssueAt = (path: PropertyKey[], message: string): never => {
    context.addIssue({ code: 'custom', path, message });
    return z.NEVER;
  };
  const findEntry = <K extends keyof Catalog>(section: K, name: string, path: PropertyKey[]): Catalog[K][string] => {
    const entries = catalog[section];
    if (Object.hasOwn(entries, name.toLowerCase())) return entries[name.toLowerCase()] as Catalog[K][string];
    return addIssueAt(
      path,
      `Is not among this cluster's ${section}: ${Object.keys(entries).join(', ') || 'it has none'}.`,
    );
  };
  const gates = file.gates.map((entry, index) => {
    const { name, at: requestedPoint } =
      typeof entry === 'string' ? { name: entry.toLowerCase(), at: undefined } : entry;
    const catalogGate = findEntry('gates', name, ['gates', index]);
    const at = requestedPoint ?? catalogGate.at;
    if (!at && catalogGate !== z.NEVER)
      addIssueAt(['gates', index], 'The configured gate has no "at". Set it here: {name, at: beforeDrain}.');
    return { ...catalogGate, name, at: at ?? z.NEVER };
  });
  if (new Set(gates.map(({ name }) => name)).size < gates.length) addIssueAt(['gates'], 'Names a gate twice.');
  return {
    ...file,
    gates,
    notify: file.notify.map((name, index) => findEntry('notify', name, ['notify', index])),
    provider: file.provider === undefined ? undefined : findEntry('providers', file.provider, ['provider']),
    pools: file.pools?.map((pool, index) => ({
      ...pool,
      provider: findEntry('providers', pool.provider, ['pools', index, 'provider']),
    })),
  };
}

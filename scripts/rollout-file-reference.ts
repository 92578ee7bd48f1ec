// Rewrites the end of docs/rollout-file.md from the schema.
import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { rolloutSchema } from '../src/control/parse-rollout.ts';
import { getBranches, type JsonSchema } from '../src/spec/coerce.ts';
import { getJsonSchema } from '../src/spec/validate.ts';

export const PAGE_URL = new URL('../docs/rollout-file.md', import.meta.url);
const MARKER = '<!-- `npm run docs:rollout-file` writes the rest of this page from the schema. -->';
const HEADINGS = ['Setting', 'Type', 'Default', 'Meaning'];

const formatCode = (value: unknown): string => `\`${typeof value === 'string' ? value : JSON.stringify(value)}\``;
const getFields = (schema: JsonSchema): [string, JsonSchema][] =>
  Object.entries(schema.properties ?? {}) as [string, JsonSchema][];
const getItemSchema = (schema: JsonSchema): JsonSchema => (schema.items ?? schema) as JsonSchema;
const hasFields = (schema: JsonSchema): boolean => getFields(getItemSchema(schema)).length > 0;

function formatType(schema: JsonSchema): string {
  if (schema.title) return schema.title;
  if (schema.enum ?? schema.const) return (schema.enum ?? [schema.const]).map(formatCode).join(', ');
  if (schema.items) return hasFields(schema) ? 'list' : `${formatType(getItemSchema(schema))} list`;
  if (schema.anyOf ?? schema.oneOf) return [...new Set(getBranches(schema).map(formatType))].join(' or ');
  return [schema.type]
    .flat()
    .map((type) => (type === 'object' ? 'map' : type))
    .join(' or ');
}

interface Setting {
  path: string;
  type: string;
  defaultValue: string;
  description: string;
}

function formatDefault(field: JsonSchema, isRequired: boolean): string {
  if (isRequired) return 'required';
  return 'default' in field && !hasFields(field) ? formatCode(field.default) : '';
}

function formatCells({ path, type, defaultValue, description }: Setting): string[] {
  return [formatCode(path), type, defaultValue, description];
}

/** Nested settings get dotted paths. `pools` repeats the top-level settings, so its fields are omitted. */
function listSettings(schema: JsonSchema, prefix = ''): Setting[] {
  return getFields(schema)
    .filter(([, field]) => field.const === undefined)
    .flatMap(([name, field]) => [
      {
        path: prefix + name,
        type: formatType(field),
        defaultValue: formatDefault(field, schema.required?.includes(name) ?? false),
        description: field.description ?? '',
      },
      ...(name === 'pools' ? [] : listSettings(getItemSchema(field), `${prefix}${name}.`)),
    ]);
}

function formatTable(headings: string[], rows: string[][]): string {
  return [headings, headings.map(() => '---'), ...rows]
    .map((cells) => `| ${cells.map((cell) => cell.replaceAll('|', '\\|')).join(' | ')} |`)
    .join('\n');
}

/** A setting that several providers share gets one row. */
function formatProviders(providers: JsonSchema[]): string {
  const settings = providers.flatMap((provider) =>
    listSettings(provider).map((setting) => ({
      ...setting,
      provider: formatType(provider.properties?.type as JsonSchema),
    })),
  );
  const groups = Map.groupBy(settings, (setting) => JSON.stringify(formatCells(setting)));
  const rows = [...groups].map(([cells, group]) => [
    group.map(({ provider }) => provider).join(', '),
    ...JSON.parse(cells),
  ]);
  return formatTable(['`type`', ...HEADINGS], rows);
}

function formatPools(pool: JsonSchema): string {
  const [required, optional] = [true, false].map((isRequired) =>
    getFields(pool)
      .filter(([name]) => pool.required?.includes(name) === isRequired)
      .map(([name]) => formatCode(name))
      .join(', '),
  );
  return `Each entry of \`pools\` requires ${required}, and may override ${optional}.`;
}

export function insertReference(page: string): string {
  const root = getJsonSchema(rolloutSchema);
  const rows = listSettings(root).map(formatCells);
  const sections = [
    formatTable(HEADINGS, rows),
    formatPools(getItemSchema(root.properties?.pools as JsonSchema)),
    '### Providers',
    formatProviders(getBranches(root.properties?.provider as JsonSchema)),
  ];
  return `${page.split(MARKER)[0]}${MARKER}\n\n${sections.join('\n\n')}\n`;
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  writeFileSync(PAGE_URL, insertReference(readFileSync(PAGE_URL, 'utf8')));
  execFileSync('biome', ['format', '--write', fileURLToPath(PAGE_URL)], { stdio: 'inherit' });
}

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { parseRollout, rolloutSchema } from '../../src/control/parse-rollout.ts';
import { InputError } from '../../src/model/errors.ts';
import { parseDocument } from '../../src/spec/document.ts';
import { validateWithSchema } from '../../src/spec/validate.ts';
import { MINIMAL } from './files.ts';

const RUN_OPTIONS = { seed: 1034, numRuns: 100 };

function parseText(text: string) {
  const { value, locate } = parseDocument(text, 'file');
  return validateWithSchema(rolloutSchema, value, locate);
}

const createPartialRecord = (fields: Record<string, fc.Arbitrary<unknown>>) => fc.record(fields, { requiredKeys: [] });
const positive = fc.integer({ min: 1, max: 100 });
const amount = fc.oneof(
  positive,
  positive.map((percent) => `${percent}%`),
);
const duration = fc.tuple(positive, fc.constantFrom('s', 'm', 'h')).map((parts) => parts.join(''));
const allowlist = fc.oneof(fc.boolean(), fc.subarray(['shop/*', '*/web', 'data/kafka']));
const files = createPartialRecord({
  maxParallel: amount,
  maxSurge: amount,
  maxBlocked: fc.nat(50),
  canary: createPartialRecord({ nodes: fc.nat(5), soak: duration }),
  drain: createPartialRecord({ gracePeriodSeconds: positive }),
  timeouts: createPartialRecord({ nodeReady: duration, drain: duration, reschedule: duration }),
  allow: createPartialRecord({ downtime: allowlist, unmanagedPods: allowlist, localVolumes: allowlist }),
  workloads: fc.array(
    createPartialRecord({
      maxUnavailable: amount,
      settle: duration,
      handover: fc.boolean(),
      action: fc.constantFrom('evict', 'wait'),
    }),
    { maxLength: 3 },
  ),
}).map((settings) => ({ ...parse(MINIMAL), ...settings }));

function toAlternateSpelling(value: any): unknown {
  if (Array.isArray(value)) return value.map(toAlternateSpelling);
  if (typeof value !== 'object') return String(value);
  return Object.fromEntries(
    Object.entries(value)
      .reverse()
      .map(([key, item]) => [key.toUpperCase(), toAlternateSpelling(item)]),
  );
}

test('YAML, JSON, and quoted values under upper-case keys in another order parse to the same spec', async () => {
  await fc.assert(
    fc.property(files, (file) => {
      const texts = [
        stringify(file),
        JSON.stringify(file),
        stringify(toAlternateSpelling(file)).replaceAll('\n', '\r\n'),
      ];
      for (const text of texts) expect(parseText(text)).toEqual(parseRollout(file));
    }),
    RUN_OPTIONS,
  );
});

test('a key with an extra letter is rejected on its own line, naming the nearest valid key', async () => {
  await fc.assert(
    fc.property(files, fc.nat(), (file, seed) => {
      const lines = stringify(file).split('\n');
      const keys = lines.flatMap((line, index) => {
        const key = /^[ -]*(\w+):/.exec(line)?.[1];
        // Without its type, a provider has no known keys.
        return key && key !== 'type' ? [{ key, index }] : [];
      });
      const { key, index } = keys[seed % keys.length]!;
      const text = lines.with(index, lines[index]!.replace(`${key}:`, `${key}q:`)).join('\n');
      expect(() => parseText(text)).toThrow(new RegExp(`file:${index + 1}: .*nearest valid key is "${key}"`));
    }),
    RUN_OPTIONS,
  );
});

test('a duration is the sum of its parts', async () => {
  await fc.assert(
    fc.property(fc.nat(200), fc.nat(200), fc.nat(200), (hours, minutes, seconds) => {
      const { canary } = parseRollout({ ...parse(MINIMAL), canary: { soak: `${hours}h${minutes}m${seconds}s` } });
      expect(canary.soak).toBe(((hours * 60 + minutes) * 60 + seconds) * 1000);
    }),
    RUN_OPTIONS,
  );
});

function expectParsedOrRejected(text: string) {
  try {
    expect(parseText(text).pools.length).toBeGreaterThan(0);
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
  }
}

test('corrupted text parses or throws InputError', async () => {
  const insertions = fc.string({ unit: fc.constantFrom(...'{}[]:,&*!|>"\'#%@?- \n\t\0é0<'), maxLength: 4 });
  await fc.assert(
    fc.property(files, fc.nat(), fc.nat(6), insertions, (file, seed, deleteCount, inserted) => {
      const text = stringify(file);
      const index = seed % text.length;
      expectParsedOrRejected(text.slice(0, index) + inserted + text.slice(index + deleteCount));
    }),
    { ...RUN_OPTIONS, numRuns: 300 },
  );
});

test('any value under any setting parses or throws InputError', async () => {
  const paths = [
    'name',
    'nodes.selector',
    'provider',
    'provider.type',
    'provider.url',
    'pools',
    'maxSurge',
    'target.kubeletVersion',
    'timeouts.drain',
    'allow.downtime',
    'workloads',
    'gates',
    'window.cron',
    'window.blackout',
    'after',
    'notify',
  ];
  const edgeCases = fc.constantFrom({ toString: 1 }, [{ toString: 1 }], [null], [[]]);
  await fc.assert(
    fc.property(fc.constantFrom(...paths), fc.oneof(fc.jsonValue({ maxDepth: 2 }), edgeCases), (path, value) => {
      const file = parse(MINIMAL);
      const [key, nestedKey] = path.split('.') as [string, string?];
      file[key] = nestedKey ? { ...file[key], [nestedKey]: value } : value;
      expectParsedOrRejected(JSON.stringify(file));
    }),
    { ...RUN_OPTIONS, numRuns: 500 },
  );
});

import { existsSync, readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { MUTATIONS } from '../../scripts/mutations-table.ts';

const resolvePath = (path: string): URL => new URL(`../../${path}`, import.meta.url);

test.each(MUTATIONS)('$checkName: its text occurs once, and its test file exists', (mutation) => {
  const { path, original, detectingTest } = mutation;
  const occurrenceCount = readFileSync(resolvePath(path), 'utf8').split(original).length - 1;
  expect(occurrenceCount, `occurrences of "${original}" in ${path}`).toBe(1);
  if ('file' in detectingTest) expect(existsSync(resolvePath(detectingTest.file)), detectingTest.file).toBe(true);
});

test('check names are unique', () => {
  expect(new Set(MUTATIONS.map(({ checkName }) => checkName)).size).toBe(MUTATIONS.length);
});

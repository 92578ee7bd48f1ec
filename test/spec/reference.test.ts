import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { insertReference, PAGE_URL } from '../../scripts/rollout-file-reference.ts';
import { getValidationError, MINIMAL, readRolloutContent } from './files.ts';

const page = readFileSync(PAGE_URL, 'utf8');

test('the reference is current: `npm run docs:rollout-file` rewrites it', () => {
  const stripPadding = (text: string) => text.replace(/ *\| */g, '|').replace(/-{3,}/g, '---');
  expect(stripPadding(page)).toBe(stripPadding(insertReference(page)));
});

test('every setting in the reference has a description', () => {
  expect(page.split('\n').filter((line) => /^\| `.*\| +\|$/.test(line))).toEqual([]);
});

test("the page's examples are valid, and its error message matches the output", async () => {
  const names = [];
  for (const [, example] of page.matchAll(/```yaml\n(.*?)```/gs)) names.push((await readRolloutContent(example!)).name);
  expect(names).toEqual(['workers-1-34', 'prod-1-34']);
  expect(page).toContain(await getValidationError(`${MINIMAL}maxParalel: 2`));
});

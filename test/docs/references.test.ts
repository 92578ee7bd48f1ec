import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { BLOCKER_REASONS, isOrdinaryWait } from '../../machines/blocker.ts';
import { MANAGED_ANNOTATIONS, ROLLOUT_TAINT } from '../../src/model/well-known-keys.ts';
import { FORMAT } from '../../src/store/codec.ts';
import { readPage } from './pages.ts';

const findMissingNames = (page: string, names: string[]) =>
  names.filter((name) => !readPage(page).spans.includes(name));

test('the blockers page has one entry for each code, with the ordinary waits apart', () => {
  const parseCodes = (text: string) => [...text.matchAll(/^- `([a-z-]+)`:/gm)].map(([, code]) => code).sort();
  const listCodes = (isWait: boolean) =>
    BLOCKER_REASONS.filter((reason) => isOrdinaryWait({ reason, message: '' }) === isWait).sort();
  const sections = readPage('docs/blockers.md').text.split('## Ordinary waits');
  expect(sections.map(parseCodes)).toEqual([listCodes(false), listCodes(true)]);
});

test('the permissions page names every taint and annotation', () => {
  expect(findMissingNames('docs/permissions.md', [ROLLOUT_TAINT, ...Object.values(MANAGED_ANNOTATIONS)])).toEqual([]);
});

test('the library page names every event', () => {
  const declared = readFileSync('machines/events.ts', 'utf8').matchAll(/type: ('[^;]+');/g);
  const types = [...declared].flatMap(([, union]) => union!.match(/(?<=')[a-z-]+(?=')/g)!);
  expect(types).toContain('eviction-refused');
  expect(findMissingNames('docs/library.md', types)).toEqual([]);
});

test('the architecture page gives the current format of the record', () => {
  expect(readPage('docs/architecture.md').text).toMatch(new RegExp(`format version, now ${FORMAT}\\b`));
});

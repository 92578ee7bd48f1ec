import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { PAGES, readPage } from './pages.ts';

const links = PAGES.flatMap(({ path, prose }) =>
  [...prose.matchAll(/\]\((?![a-z]+:)([^)#]*)(?:#([^)]*))?\)/g)].map(([, file, anchor]) => ({
    from: path,
    to: file ? join(dirname(path), file) : path,
    anchor,
  })),
);

function listAnchors(path: string) {
  return [...readPage(path).prose.matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading!
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );
}

test('every relative link leads to a file, and to a heading if it names one', () => {
  expect(links.filter(({ to, anchor }) => !existsSync(to) || (anchor && !listAnchors(to).includes(anchor)))).toEqual(
    [],
  );
});

test('every page can be reached from the README', () => {
  const reached = new Set(['README.md']);
  for (const page of reached) for (const { from, to } of links) if (from === page) reached.add(to);
  expect(PAGES.map(({ path }) => path).filter((path) => !reached.has(path))).toEqual([]);
});

import { execFileSync } from 'node:child_process';
import { expect, it } from 'vitest';
import { PAGES } from '../docs/pages.ts';

const pages = PAGES.filter(({ path }) =>
  /^docs\/(providers\/(?!README)|guides\/(asg-upgrade|managed-pool|bare-metal))/.test(path),
);

// test/docs validates each example, but accepts YAML fragments and parses shell with bash.
it.each(pages)('$path has a complete rollout file and POSIX shell examples', ({ blocks }) => {
  expect(blocks('yaml').join('')).toMatch(/^name:/m);
  for (const input of blocks('sh')) execFileSync('sh', ['-n'], { input });
});

import { expect, test } from 'vitest';
import { matchesAllowlist } from '../../src/safety/context.ts';
import { Access } from '../../src/service/access.ts';
import { configSchema } from '../../src/service/config.ts';
import { drainPolicySchema } from '../../src/spec/drain-policy.ts';

const BACKTRACKING_PATTERN = '*?*?*?*?*?*?*?*?*?*?*?*?z';
const LONG_NAME = 'a'.repeat(253);
const TOKEN = 'a-token-that-is-long-enough';

async function getGrantedClusters(pattern: string, clusters: string[]): Promise<string[]> {
  const sha256 = Buffer.from(await crypto.subtle.digest('SHA-256', Buffer.from(TOKEN))).toString('hex');
  const { access } = configSchema.parse({
    access: { tokens: { ci: { role: 'viewer', sha256, clusters: [pattern] } } },
  });
  const caller = await new Access(access, clusters).authenticate(TOKEN);
  return [...(caller?.clusters.keys() ?? [])];
}

test('an allow pattern with many wildcards finishes on a name of the maximum length', () => {
  expect(matchesAllowlist([`*/${BACKTRACKING_PATTERN}`], `shop/${LONG_NAME}`)).toBe(false);
  expect(matchesAllowlist([`*/${BACKTRACKING_PATTERN}`], `shop/${LONG_NAME.slice(1)}z`)).toBe(true);
});

test('an access pattern with many wildcards finishes on a name of the maximum length', async () => {
  const matchingName = `${LONG_NAME.slice(1)}z`;
  expect(await getGrantedClusters(BACKTRACKING_PATTERN, [LONG_NAME, matchingName])).toEqual([matchingName]);
});

test.each([
  ['shop/*', 'shop/web', true],
  ['shop/*', 'workshop/web', false],
  ['*/web', 'shop/web', true],
  ['*/web', 'shop/web-1', false],
  ['*/*', 'shop/web', true],
  ['shop/web*', 'shop/web', true],
  ['shop/web-?', 'shop/web-1', true],
  ['shop/web-?', 'shop/web-10', false],
  ['shop/web-?', 'shop/web-', false],
  ['shop/web.v1', 'shop/web-v1', false],
])('the allow pattern %s against %s is %s', (pattern, path, expected) => {
  expect(matchesAllowlist(['other/name', pattern], path)).toBe(expected);
});

test.each(['shop/{web,api}', 'shop/web-[12]', '!shop/web'])('the allow pattern %s is rejected', (pattern) => {
  expect(drainPolicySchema.safeParse({ allow: { downtime: ['shop/*'] } }).success).toBe(true);
  expect(drainPolicySchema.safeParse({ allow: { downtime: [pattern] } }).success).toBe(false);
});

test('* in an access pattern matches the slash in a cluster name', async () => {
  const arn = 'arn:aws:eks:eu-west-1:1:cluster/prod';
  expect(await getGrantedClusters('arn:*prod', [arn, 'prod'])).toEqual([arn]);
});

test.each(['prod-{a,b}', 'prod-[ab]', 'prod-@(a|b)', 'prod-a|prod-b', 'prod\\-a', '"prod-a"', '**/prod-a'])(
  'the access pattern %s is rejected',
  async (pattern) => {
    await expect(getGrantedClusters(pattern, ['prod-a', 'prod-b'])).rejects.toThrow(/only wildcards are \* and \?/);
  },
);

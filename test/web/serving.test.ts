import Fastify from 'fastify';
import { expect, test } from 'vitest';
import { registerDashboard } from '../../src/api/dashboard.ts';

const app = Fastify().register(registerDashboard);

test('the page and its assets are served from the package, with a CSP that forbids inline content', async () => {
  const page = await app.inject('/');
  const policy = `${page.headers['content-security-policy']}`;
  expect(policy).toContain("default-src 'none'");
  expect(policy).not.toMatch(/unsafe|https?:|data:|\*/);
  const assetResponses = [...page.body.matchAll(/(?:src|href)="([^"]+)"/g)].map(([, path]) => app.inject(`/${path}`));
  expect(
    (await Promise.all(assetResponses)).map(({ statusCode, headers }) => [statusCode, headers['content-type']]),
  ).toEqual([
    [200, 'image/svg+xml'],
    [200, 'text/css; charset=utf-8'],
    [200, 'text/javascript; charset=utf-8'],
  ]);
});

test('an unchanged file returns 304, and no other file is served', async () => {
  const { etag } = (await app.inject('/assets/app.js')).headers;
  expect((await app.inject({ url: '/assets/app.js', headers: { 'if-none-match': etag } })).statusCode).toBe(304);
  expect((await app.inject('/assets/other.js')).statusCode).toBe(404);
});

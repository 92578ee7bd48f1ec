import { afterAll, afterEach, beforeAll, expect, onTestFinished, test, vi } from 'vitest';
import { waitUntil } from '../../sandbox/wait-until.ts';
import { connectRedis } from '../../src/queue/connection.ts';
import { startPrivateRedis } from '../../src/queue/private-redis.ts';
import { assertNotifiable, startNotifier } from '../../src/telemetry/notify.ts';
import { startHttpDouble } from '../service/http-double.ts';

let redis;
beforeAll(async () => {
  redis = await startPrivateRedis();
});
afterAll(() => redis.stop());
afterEach(() => void vi.unstubAllEnvs());

const at = '2027-01-09T02:00:00.000Z';
const blocker = {
  reason: 'pdb-exhausted',
  node: 'node-1',
  pod: 'shop/web-1',
  workload: 'shop/web',
  message: 'Held <!channel>.',
  fix: 'Fix web-2.',
  since: at,
};
const createStateEvent = (state, previous, blockers: object[] = []): any => ({
  type: 'rollout-state',
  rollout: 'workers',
  at,
  state,
  previous,
  blockers,
});
const createBlockedEvent = (overrides = {}): any => ({
  type: 'blocked',
  rollout: 'workers',
  at: new Date().toISOString(),
  blocker: { ...blocker, ...overrides },
});

async function startReceiver(type, handleRequest?) {
  const server = await startHttpDouble(handleRequest);
  vi.stubEnv('TARGET', `${server.url}/private-path`);
  const warnings: string[] = [];
  const targets = [{ type, urlFrom: 'TARGET' }];
  const log: any = { warn: (_, text) => warnings.push(text) };
  const start = (resume?) => startNotifier({ redisUrl: redis.url, log, resume });
  return { ...server, targets, warnings, start };
}

test('a webhook receives started, blocked, stopped and done, and close waits for delivery', async () => {
  const { start, targets, requests } = await startReceiver('webhook');
  const notifier = start();
  const events = [
    createStateEvent('running', 'queued'),
    createStateEvent('paused', 'running'),
    createStateEvent('running', 'paused'),
    createBlockedEvent(),
    createBlockedEvent({ pod: 'shop/web-3' }),
    createStateEvent('stopped', 'running', [blocker]),
    createStateEvent('done', 'running'),
  ];
  for (const event of events) notifier.send(targets, event, 'prod');
  await notifier.close();
  expect(requests.map(({ body }) => body.type)).toEqual(['started', 'blocked', 'stopped', 'done']);
  const id = requests[1]!.headers['idempotency-key'];
  expect(requests[1]!.body).toEqual({
    id,
    version: 1,
    type: 'blocked',
    rollout: 'workers',
    cluster: 'prod',
    at,
    blockers: [blocker],
  });
});

test('Slack gets the blocker and its fix as plain text', async () => {
  const { start, targets, requests } = await startReceiver('slack');
  const notifier = start();
  notifier.send(targets, createBlockedEvent(), 'prod');
  await notifier.close();
  expect(requests[0]!.body.text).toBe(
    'Rollout workers on prod is blocked.\n• node-1: Held &lt;!channel&gt;.\n   Fix: Fix web-2.',
  );
});

test('a notification is not repeated after a restart, and its URL is never stored', async () => {
  const { start, targets, requests, url } = await startReceiver('webhook');
  for (const events of [
    [createBlockedEvent(), createStateEvent('stopped', 'running')],
    [createBlockedEvent(), createStateEvent('stopped', 'running'), createStateEvent('done', 'running')],
  ]) {
    const notifier = start();
    for (const event of events) notifier.send(targets, event);
    await notifier.close();
  }
  expect(requests.map(({ body }) => body.type)).toEqual(['blocked', 'stopped', 'done']);
  const client = connectRedis(redis.url);
  const keys = await client.keys('*');
  const stored = JSON.stringify([keys, await Promise.all(keys.map((key) => client.hgetall(key).catch(() => '')))]);
  client.disconnect();
  expect([stored.includes('Fix web-2'), stored.includes(url), stored.includes('private-path')]).toEqual([
    true,
    false,
    false,
  ]);
});

test('a failed delivery is retried, by the next process if necessary', async () => {
  let status = 503;
  const { start, targets, warnings, requests } = await startReceiver('webhook', (response) =>
    response.writeHead(status).end(),
  );
  const first = start();
  first.send(targets, createStateEvent('done', 'running'));
  await waitUntil(() => warnings.length > 0);
  await first.close();
  const failureCount = requests.length;
  status = 200;
  onTestFinished(start(targets).close);
  await waitUntil(() => requests.length > failureCount);
  expect(new Set(requests.map(({ body }) => body.id)).size).toBe(1);
  expect(warnings[0]).toBe('A notification was not delivered: HTTP 503');
});

test('a 404 response is not retried', async () => {
  const { start, targets, requests } = await startReceiver('slack', (response) => response.writeHead(404).end());
  const notifier = start();
  notifier.send(targets, createStateEvent('done', 'running'));
  await notifier.close();
  expect(requests).toHaveLength(1);
});

test('a variable without a valid URL is reported by name, without its value', () => {
  const targets = [{ type: 'slack' as const, urlFrom: 'TARGET' }];
  expect(() => assertNotifiable(targets)).toThrow('TARGET, named in notify, is not set');
  vi.stubEnv('TARGET', 'hooks.example/private');
  expect(() => assertNotifiable(targets)).toThrow(/^(?!.*private).*must contain an http/);
});

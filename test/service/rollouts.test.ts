import { readFileSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { afterEach, expect, test, vi } from 'vitest';
import { findFreePort } from '../../sandbox/listen.ts';
import { connect } from '../../src/cluster/cluster.ts';
import { parseRollout } from '../../src/control/parse-rollout.ts';
import { startPrivateRedis } from '../../src/queue/private-redis.ts';
import { rollout } from '../../src/service/schemas.ts';
import { runRollout } from '../../workers/run-rollout.ts';
import {
  createDeployment,
  createPod,
  expectSafe,
  runNoderoll,
  startApiProxy,
  startNoderoll,
  useSandbox,
  waitUntil,
} from '../support/index.ts';
import {
  ADMIN_TOKEN,
  createApiClient,
  createServiceConfig,
  createSubmission,
  startTestService,
  TWO_CLUSTERS,
} from './harness.ts';
import { startHttpDouble } from './http-double.ts';
import { createTempDirectory, startPrometheus } from './programs.ts';

const openSandbox = useSandbox();
afterEach(() => void vi.unstubAllEnvs());

const web = createDeployment('web', { on: ['node-1', 'node-2'], startMs: 100 });
const AUTH_ENV = { NODEROLL_API_TOKEN: ADMIN_TOKEN, NODEROLL_LEASE_SECONDS: '6' };

function writeJsonFile(content: object): string {
  const path = join(createTempDirectory(), 'file.json');
  writeFileSync(path, JSON.stringify(content));
  return path;
}

async function startReplica(sandbox, args: string[] = []) {
  const process = startNoderoll(
    sandbox,
    ['serve', '--config', writeJsonFile(createServiceConfig(sandbox)), '--listen', '0', ...args],
    AUTH_ENV,
  );
  const [, url] = await waitUntil(() => /Listening on (\S+)/.exec(process.stdout));
  return { ...createApiClient(url!), process };
}

test('a failing gate blocks the rollout at each of its points, and shows in metrics and notifications', async () => {
  const sandbox = await openSandbox({ nodes: 1, workloads: [createDeployment('web', { on: ['node-1', 'node-1'] })] });
  const passingGates = new Set<string>();
  const checks = await startHttpDouble((reply, { url }) =>
    reply.writeHead(passingGates.has(url!.slice(1)) ? 200 : 503).end(),
  );
  const app = await startHttpDouble((reply) => reply.end(`errors ${passingGates.has('errors') ? 0 : 7}\n`));
  const hook = await startHttpDouble();
  vi.stubEnv('HOOK', hook.url);
  const createScrapeConfig = (job_name, url, overrides = {}) => ({
    job_name,
    static_configs: [{ targets: [new URL(url).host] }],
    ...overrides,
  });
  const port = await findFreePort();
  const scrapes = [
    createScrapeConfig('app', app.url),
    createScrapeConfig('noderoll', `http://127.0.0.1:${port}`, { authorization: { credentials: ADMIN_TOKEN } }),
  ];
  const prometheus = await startPrometheus(scrapes, [resolve('deploy/monitoring/alerts.yaml')]);
  const markerPath = join(createTempDirectory(), 'passed');
  const gates = {
    start: { at: 'beforeRollout', http: { url: `${checks.url}/start` } },
    errors: { at: 'beforeDrain', prometheus: { url: prometheus.url, query: 'errors > 0 or absent(errors)' } },
    copied: { at: 'beforeReplace', http: { url: `${checks.url}/copied` } },
    smoke: { at: 'afterNode', command: ['test', '-e', markerPath] },
    end: { at: 'afterRollout', http: { url: `${checks.url}/end` } },
  };
  const api = await startTestService(
    sandbox,
    { gates, notify: { team: { type: 'webhook', urlFrom: 'HOOK' } } },
    { listen: { host: '127.0.0.1', port } },
  );
  await api.submit({ gates: Object.keys(gates), notify: ['team'] });

  const observed: any = {};
  for (const gate of Object.keys(gates)) {
    const status = await api.waitForRollout('workers', ({ blockers }) => blockers.some((item) => item.gate === gate));
    expect(rollout.parse(status)).toEqual(status);
    if (gate === 'errors')
      await waitUntil(async () => (await prometheus.query('noderoll_blockers{reason="gate-red"}')).length > 0);
    await waitUntil(() => hook.requests.some(({ body }) => body.blockers[0]?.gate === gate));
    observed[gate] = (['launch', 'cordon', 'evict', 'terminate'] as const)
      .filter((type) => sandbox.audit.findEvents({ type }).length > 0)
      .at(-1);
    expect((await api.get('/v1/rollouts/workers')).state).not.toBe('done');
    passingGates.add(gate);
    if (gate === 'smoke') writeFileSync(markerPath, '');
  }
  expect({ ...observed, errors: observed.errors ?? 'launch' }).toEqual({
    start: undefined,
    errors: 'launch',
    copied: 'evict',
    smoke: 'terminate',
    end: 'terminate',
  });
  await api.waitForRollout('workers', 'done');
  await expectSafe(sandbox);

  await waitUntil(() => hook.requests.at(-1)?.body.type === 'done');
  expect(hook.requests.map(({ body }) => body.type).sort()).toEqual([...Array(5).fill('blocked'), 'done', 'started']);
  await waitUntil(async () => (await prometheus.query('noderoll_evictions_total{result="accepted"} == 2')).length > 0);
  const { panels } = JSON.parse(readFileSync('deploy/monitoring/grafana-dashboard.json', 'utf8'));
  for (const { targets } of panels)
    await prometheus.query(targets[0].expr.replaceAll('$cluster', '.*').replace('$__rate_interval', '1m'));
  const { events } = await api.get('/v1/rollouts/workers/events?type=node-phase&node=node-1&order=asc');
  expect([events[0].phase, events.at(-1).phase]).toEqual(['cordon', 'done']);
});

test('a rollout runs only in its windows, leaks no state between them, and is replanned in the next', async () => {
  const sandbox = await openSandbox({
    nodes: 3,
    workloads: [createDeployment('web', { on: ['node-1', 'node-2', 'node-3'] })],
  });
  const proxy = await startApiProxy(sandbox);
  let time = Date.parse('2031-03-29T00:00Z');
  const firstEnd = Date.parse('2031-03-29T02:30Z');
  sandbox.provider.before = ({ action }) => {
    if (action === 'terminate') time = Math.max(time, firstEnd);
  };
  const api = await startTestService(sandbox, {}, { now: () => time, kubeconfig: proxy.kubeconfig });
  await api.submit({
    maxSurge: 2,
    window: { cron: '30 2 * * *', duration: '1h', timezone: 'Europe/Berlin', blackout: ['2031-03-31'] },
  });
  // The second night has no 02:30, and the third is blacked out.
  const [{ windows }] = (await api.get('/v1/queue')).entries;
  expect(windows.map(({ opensAt }) => opensAt.slice(5, 16))).toEqual(['03-29T01:30', '03-30T01:00', '04-01T00:30']);
  const waitUntilIdle = async () => {
    await api.waitForRollout('workers', ({ waits }) => waits.some(({ reason }) => reason === 'window-closed'));
    await waitUntil(async () => /cluster_attended\S+ 0/.test((await api.call('GET', '/metrics')).text));
  };
  await waitUntilIdle();
  expect([
    sandbox.audit.findEvents({ type: 'launch' }),
    proxy.calls.filter(({ watch, resource }) => watch && resource === 'pods'),
  ]).toEqual([[], []]);

  time = Date.parse(windows[0].opensAt);
  await api.waitForRollout('workers', ({ progress }) => progress.done > 0);
  await waitUntilIdle();
  const outdatedCount = sandbox.fleet.listOutdated().length;
  expect([
    outdatedCount > 0,
    await sandbox.audit.findLeakedState(),
    sandbox.audit.findEvents({ type: 'down' }),
  ]).toEqual([true, [], []]);
  const surgeCount = sandbox.fleet.list().filter(({ state }) => state !== 'terminating').length - 3;
  const hosts = new Set(sandbox.listPods('web').map(({ spec }) => spec.nodeName));
  expect(surgeCount).toBeLessThanOrEqual([...hosts].filter((name) => !/^node-[123]$/.test(name)).length);

  await sandbox.addNodes([{}]);
  const cordonCount = sandbox.audit.findEvents({ type: 'cordon' }).length;
  time = Date.parse(windows[1].closesAt) - 1;
  await api.waitForRollout('workers', ({ window }) => window.opensAt === windows[2].opensAt);
  await waitUntilIdle();
  expect(sandbox.audit.findEvents({ type: 'cordon' })).toHaveLength(cordonCount);

  time = Date.parse(windows[2].opensAt);
  await api.waitForRollout('workers', 'done');
  expect([
    sandbox.fleet.listOutdated(),
    sandbox.fleet.list().length,
    // The auditor reports the manually added machine as a surge machine.
    (await sandbox.audit.findLeakedState()).filter((item) => !item.endsWith('surge')),
    (await sandbox.audit.report()).down,
  ]).toEqual([[], 4, [], []]);
});

test('after orders rollouts across clusters, a stopped one blocks its dependents, and an unreachable cluster delays neither', async () => {
  const sandbox = await openSandbox({
    nodes: [{ pool: 'first' }, { pool: 'second' }],
    workloads: [createPod('bare', { on: 'node-1' })],
  });
  const unreachableProxy = await startApiProxy(sandbox);
  unreachableProxy.before = () => 'drop';
  const providers = Object.fromEntries(
    ['first', 'second'].map((pool) => [pool, { type: 'webhook', url: `${sandbox.provider.url}/pools/${pool}` }]),
  );
  const api = await startTestService(sandbox, {
    providers,
    clusters: { ...TWO_CLUSTERS, far: { kubeconfig: unreachableProxy.kubeconfig, current: true } },
  });
  const createPoolSettings = (pool: string) => ({ name: pool, provider: pool, nodes: { selector: `pool=${pool}` } });
  await api.submit({ ...createPoolSettings('second'), cluster: 'prod', after: ['first'] });
  await api.submit({ ...createPoolSettings('first'), cluster: 'staging' });
  await api.waitForRollout('first', 'stopped');
  expect((await api.get('/v1/queue')).entries).toMatchObject([
    { name: 'first' },
    { name: 'second', state: 'queued', heldBy: 'first' },
  ]);
  expect((await api.get('/v1/rollouts/second')).waits[0].message).toContain('first');
  expect((await api.get('/v1/clusters')).clusters.map(({ reachable }) => reachable)).toEqual([true, true, false]);
  expect(
    (
      await api.post(
        '/v1/rollouts',
        createSubmission({ ...createPoolSettings('first'), name: 'third', cluster: 'far' }),
      )
    ).status,
  ).toBe(503);

  await sandbox.api.delete('Pod', 'bare');
  await waitUntil(() => sandbox.listPods().length === 0);
  await sandbox.audit.begin();
  expect((await api.post('/v1/rollouts/first/retry')).status).toBe(200);
  const second = await api.waitForRollout('second', 'done');
  expect(second.startedAt >= (await api.get('/v1/rollouts/first')).endedAt).toBe(true);
  await expectSafe(sandbox);

  expect((await api.post('/v1/rollouts/first/rollback')).status).toBe(200);
  await api.waitForRollout('first', ({ state, rollingBack }) => state === 'done' && rollingBack);
  await api.submit({ ...createPoolSettings('second'), name: 'held', cluster: 'prod', after: ['first'] });
  expect((await api.get('/v1/queue')).entries).toMatchObject([{ name: 'held', heldBy: 'first' }]);
  unreachableProxy.before = undefined;
  await waitUntil(async () => (await api.get('/v1/clusters')).clusters[2].reachable);
});

test('the command line submits, pauses and aborts through a server, and a queued rollout survives a restart of the server and its Redis', async () => {
  const sandbox = await openSandbox({
    nodes: 2,
    workloads: [createDeployment('web', { on: ['node-1', 'node-2'], startMs: 600_000 })],
  });
  let server = await startReplica(sandbox);
  const runCli = (...args: string[]) =>
    runNoderoll(sandbox, [...args, '--server', server.url, '-o', 'json'], { ...AUTH_ENV, KUBECONFIG: '/none' });
  expect(server.url).toMatch(/^http:\/\/127\.0\.0\.1:/);
  const file = writeJsonFile(createSubmission());
  expect((await runCli('submit', '-f', writeJsonFile(sandbox.createRollout()))).status).toBe(2);
  expect((await runCli('plan', '-f', file)).json.nodes).toHaveLength(2);
  await server.submit();
  server.process.kill();
  await server.process.done;

  server = await startReplica(sandbox);
  const waiting = runCli('submit', '-f', file, '--wait');
  await waitUntil(() => sandbox.audit.findEvents({ type: 'evict' }).length > 0);
  expect((await runCli('pause', '-f', file)).status).toBe(0);
  await server.waitForRollout('workers', 'paused');
  expect((await runCli('list')).json.rollouts).toMatchObject([{ name: 'workers', state: 'paused' }]);
  expect((await runCli('skip', 'workers', 'no-such-node')).status).toBe(2);
  const aborted = await runCli('abort', 'workers', '--yes');
  expect([aborted.status, aborted.json.state, (await waiting).status]).toEqual([0, 'aborted', 3]);
  await expectSafe(sandbox);
  server.process.kill('SIGTERM');
  expect((await server.process.done).status).toBe(0);
});

test("when the leading replica's machine is lost, another finishes the rollout", async () => {
  const sandbox = await openSandbox({ nodes: 2, workloads: [web] });
  const redis = await startPrivateRedis();
  sandbox.onStop(redis.stop);
  const replicas = await Promise.all([1, 2].map(() => startReplica(sandbox, ['--redis-url', redis.url])));
  let release = () => {};
  const killed = new Promise<void>((resolve) => {
    release = resolve;
  });
  let isTerminateRequested = false;
  sandbox.provider.after = async ({ action }) => {
    if (action !== 'terminate') return;
    isTerminateRequested = true;
    await killed;
  };
  await replicas[0]!.submit();
  await waitUntil(() => isTerminateRequested);
  const isLeaderByReplica = await Promise.all(
    replicas.map(async ({ call }) => /machines_total\S+launched/.test((await call('GET', '/metrics')).text)),
  );
  const [leader, survivor] = isLeaderByReplica[0] ? replicas : replicas.toReversed();
  // SIGSTOP forces a Lease timeout. A killed process on the same host would be detected immediately.
  leader!.process.kill('SIGSTOP');
  release();
  const { status, json } = await runNoderoll(
    sandbox,
    ['submit', '-f', writeJsonFile(createSubmission()), '--wait', '--server', survivor!.url, '-o', 'json'],
    AUTH_ENV,
  );
  expect([status, json.state, sandbox.fleet.listOutdated()]).toEqual([0, 'done', []]);
  await expectSafe(sandbox);
});

test('a rollout reports an unreachable cluster or an unconfigured provider, and an invalid record hides no other', async () => {
  const sandbox = await openSandbox({ nodes: 1 });
  const proxy = await startApiProxy(sandbox);
  const first = await startTestService(sandbox, {}, { kubeconfig: proxy.kubeconfig });
  const hasBlockerReasons =
    (expected: string) =>
    ({ blockers }) =>
      `${blockers.map(({ reason }) => reason)}` === expected;
  await sandbox.api.create({
    kind: 'ConfigMap',
    metadata: { namespace: 'kube-system', name: 'noderoll-bad', labels: { 'noderoll.io/rollout': 'bad' } },
  });
  await first.submit({ after: ['never'] });
  await waitUntil(() => first.logs.some((line) => line.includes('noderoll-bad')));
  expect((await first.get('/v1/clusters')).clusters[0].reachable).toBe(true);
  proxy.before = () => 'drop';
  proxy.expireWatches();
  await first.waitForRollout('workers', hasBlockerReasons('cluster-unreachable'));
  proxy.before = undefined;
  await first.waitForRollout('workers', hasBlockerReasons(''));
  await first.stop();
  const second = await startTestService(sandbox, { providers: {} });
  await second.waitForRollout('workers', hasBlockerReasons('invalid-rollout'));
});

test('run waits for its window too', async () => {
  const sandbox = await openSandbox({ nodes: 1 });
  const cluster = await connect({ kubeconfig: sandbox.kubeconfig });
  sandbox.onStop(cluster.close);
  const opensAt = Date.parse('2031-03-29T02:00Z');
  let time = opensAt - 100;
  const observed: any[] = [];
  const spec = parseRollout(sandbox.createRollout({ window: { cron: '0 2 * * *', duration: '1h' } }));
  const running = runRollout(cluster, spec, { now: () => time, onStatus: ({ waits }) => void observed.push(...waits) });
  await waitUntil(
    async () =>
      observed[0] && (await sandbox.api.list('Lease')).some(({ metadata }) => metadata.name.includes('noderoll')),
  );
  expect([observed[0].reason, sandbox.audit.findEvents({ type: 'launch' })]).toEqual(['window-closed', []]);
  time = opensAt;
  expect((await running)?.state).toBe('done');
  await expectSafe(sandbox);
});

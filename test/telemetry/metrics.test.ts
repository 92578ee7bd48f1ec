import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { Metrics } from '../../src/telemetry/metrics.ts';
import { findPromtool } from './promtool.ts';

async function runPromtool(skip, args: string[], input?: string) {
  const program = (await findPromtool()) ?? skip('promtool is not on PATH.');
  const { status, stdout, stderr } = spawnSync(program, args, { input, encoding: 'utf8' });
  return status === 0 ? 'ok' : stdout + stderr;
}

function createMetrics(size: number) {
  const createList = (createItem) => Array.from({ length: size }, (_, index) => createItem(index));
  const blockers = createList((index) => ({
    reason: 'no-room',
    pod: `team-${index}/pod`,
    workload: `team-${index}/"web"\n`,
  }));
  const nodes = createList(() => ({ phase: 'drain' }));
  const unfinished = createList((index) => ({
    name: `r${index}`,
    state: 'running',
    createdAt: '2027-01-04T00:00:00Z',
    nodes,
    blockers,
    spares: [],
    waits: [],
  }));
  const cluster: any = { name: 'prod', reachable: true, hasLeaderElector: true, counts: { running: size }, unfinished };
  return new Metrics(() => ({ redisUp: true, clusters: [cluster] }));
}

const getSamples = (text: string, name: string) => text.split('\n').filter((line) => line.startsWith(name));

test('the alert rules pass their promtool unit tests', async ({ skip }) => {
  expect(await runPromtool(skip, ['test', 'rules', 'test/telemetry/alerts.promtool.yaml'])).toBe('ok');
});

test("metrics pass Prometheus's lint, and all start with noderoll_", async ({ skip }) => {
  const text = await createMetrics(2).renderText();
  expect(await runPromtool(skip, ['check', 'metrics'], text)).toBe('ok');
  expect(text.split('\n').filter((line) => line && !/^(#|noderoll_)/.test(line))).toEqual([]);
});

test('the number of series does not grow with rollouts or blockers, and no blocker goes uncounted', async () => {
  const [smallOutput, largeOutput] = await Promise.all([
    createMetrics(50).renderText(),
    createMetrics(500).renderText(),
  ]);
  for (const name of ['noderoll_blockers', 'noderoll_nodes'])
    expect(getSamples(largeOutput, name).length).toBe(getSamples(smallOutput, name).length);
  const counts = getSamples(largeOutput, 'noderoll_blockers{cluster="prod",rollout="r0"').map((line) =>
    Number(line.split(' ').at(-1)),
  );
  expect(counts.reduce((a, b) => a + b)).toBe(500);
});

test('the alerts, the dashboard and the manual name only metrics that exist', async () => {
  const text = await createMetrics(1).renderText();
  const files = ['deploy/monitoring/alerts.yaml', 'deploy/monitoring/grafana-dashboard.json', 'docs/monitoring.md'];
  const referencedNames = files.flatMap((file) => readFileSync(file, 'utf8').match(/noderoll_[a-z_]+/g) ?? []);
  expect(referencedNames.length).toBeGreaterThan(20);
  expect(referencedNames.filter((name) => !text.includes(`# TYPE ${name.replace(/_(count|bucket)$/, '')} `))).toEqual(
    [],
  );
});

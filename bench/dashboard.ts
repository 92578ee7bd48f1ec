// Benchmarks the built dashboard in Chromium. The API is a stub with a synthetic rollout, so only the page is measured.
import type { ServerResponse } from 'node:http';
import Fastify from 'fastify';
import type { Page } from 'playwright-core';
import type { NodePhase } from '../machines/phases.ts';
import { registerDashboard } from '../src/api/dashboard.ts';
import type { Rollout } from '../src/api/schemas.ts';
import { launchChromium } from '../test/web/chromium.ts';
import { createBlocker, createRollout } from '../test/web/status.ts';

const NODE_COUNTS = [20, 500, 5000];
const SCROLL_DURATION_MS = 10_000;
const KEY_PRESS_COUNT = 21;
const ACTIVE_PHASES: NodePhase[] = ['verify', 'replace', 'wait-rescheduled', 'drain'];

/** Nodes finish in an order that scatters the changes over the whole map. */
function createStatus(total: number, done: number): Rollout {
  const active = Math.ceil(total / 25);
  const since = new Date().toISOString();
  const nodes = Array.from({ length: total }, (_, index) => ({
    name: `ip-10-0-${(index * 7919) % total}.eu-west-1.compute.internal`,
    pool: index % 7 ? 'workers' : 'system',
    zone: `eu-west-1${'abc'[index % 3]}`,
    phase: index < done ? 'done' : (ACTIVE_PHASES[Math.floor(((index - done) / active) * 4)] ?? 'pending'),
  }));
  const activeNodes = nodes.slice(done, done + active);
  return createRollout({
    nodes,
    progress: { total, done, active, setAside: 0 },
    blockers: [createBlocker({ node: nodes.at(-1)?.name, since })],
    waits: activeNodes.map(({ name }) => createBlocker({ reason: 'moving', node: name, since })),
    workloads: activeNodes.map(({ name }) => ({
      name: `shop/${name}`,
      kind: 'Deployment',
      serving: 3,
      desired: 4,
      floor: 3,
    })),
  });
}

/** Milliseconds from an action in the page until its result has been painted. */
function measureActionMs(page: Page, action: string, condition = 'true'): Promise<number> {
  return page.evaluate(`(async () => {
    const startedAt = performance.now();
    ${action};
    do await new Promise((painted) => requestAnimationFrame(() => setTimeout(painted))); while (!(${condition}));
    return performance.now() - startedAt;
  })()`);
}

async function measureDashboard(page: Page, total: number): Promise<Record<string, number>> {
  let done = 0;
  let stream: ServerResponse | undefined;
  const app = Fastify({ forceCloseConnections: true }).register(registerDashboard);
  app.get('/v1/me', () => ({ name: 'bench', role: 'viewer' }));
  app.get('/v1/clusters', () => ({ clusters: [] }));
  app.get('/v1/rollouts/workers', () => createStatus(total, done));
  app.get('/v1/events', (_, reply) => {
    stream = reply.hijack().raw;
    stream.flushHeaders();
  });
  await page.goto(`${await app.listen({ host: '127.0.0.1', port: 0 })}/#/blank`);
  await page.getByLabel('Token').fill('bench');
  await page.keyboard.press('Enter');
  await page.getByText('There is no such page').waitFor();

  const devtools = await page.context().newCDPSession(page);
  await devtools.send('Performance.enable', { timeDomain: 'threadTicks' });
  const getBusySeconds = async (): Promise<number> =>
    (await devtools.send('Performance.getMetrics')).metrics.find(({ name }) => name === 'TaskDuration')?.value ?? 0;
  const openMs = await measureActionMs(page, `location.hash = '#/rollouts/workers'`, `document.querySelector('.map')`);
  const pressKeyScript = `document.querySelector('.map').dispatchEvent(new KeyboardEvent('keydown', { key: 'ArrowDown' }))`;
  const keyLatenciesMs: number[] = [];
  while (keyLatenciesMs.length < KEY_PRESS_COUNT) keyLatenciesMs.push(await measureActionMs(page, pressKeyScript));
  const updateTimer = setInterval(() => {
    done = (done + Math.ceil(total / 1000)) % total;
    stream?.write('data: {"rollout":"workers"}\n\n');
  }, 50);
  const before = await getBusySeconds();
  const frames: number[] = await page.evaluate(`(async () => {
    const frames = [];
    for (let last = await new Promise(requestAnimationFrame), end = last + ${SCROLL_DURATION_MS}; last < end; last += frames.at(-1)) {
      scrollTo(0, (frames.length * 8) % 900);
      frames.push((await new Promise(requestAnimationFrame)) - last);
    }
    return frames;
  })()`);
  const busy = (await getBusySeconds()) - before;
  clearInterval(updateTimer);
  await app.close();
  const computeQuantile = (values: number[], fraction: number): number =>
    Math.round(values.toSorted((a, b) => a - b)[Math.floor((values.length - 1) * fraction)] ?? 0);
  return {
    'open, ms': Math.round(openMs),
    'arrow key, median ms': computeQuantile(keyLatenciesMs, 0.5),
    'live scroll, frames/s': Math.round(frames.length / (SCROLL_DURATION_MS / 1000)),
    'frame p99, ms': computeQuantile(frames, 0.99),
    'main thread busy, %': Math.round((busy / (SCROLL_DURATION_MS / 1000)) * 100),
  };
}

const browser = await launchChromium();
const rows: Record<string, Record<string, number>> = {};
for (const total of NODE_COUNTS) {
  const page = await browser.newPage({ viewport: { width: 1360, height: 860 } });
  rows[`${total} nodes`] = await measureDashboard(page, total);
  await page.close();
}
await browser.close();
console.table(rows);

// Two replicas of `noderoll serve` with 100 clusters and 10,000 past rollouts roll three live control planes under
// load. Then one replica is lost. Memory is read from Linux's /proc.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import pLimit from 'p-limit';
import { type RunningProcess, runRolloutCli, startNoderoll } from '../sandbox/command-line.ts';
import { createDeployment, createNamespace, createPdb } from '../sandbox/manifests.ts';
import { type Sandbox, startSandbox } from '../sandbox/sandbox.ts';
import { waitUntil } from '../sandbox/wait-until.ts';
import type { EventList, Rollout, RolloutList } from '../src/api/schemas.ts';
import { connect } from '../src/cluster/cluster.ts';
import { startPrivateRedis } from '../src/queue/private-redis.ts';
import { createRecord, readRecord } from '../src/store/records.ts';
import type { Latencies, Load } from './service-load.ts';

const SIZE = process.argv.includes('--tiny')
  ? { clusters: 5, past: 50, nodes: 3, apps: 1, seconds: 1 }
  : { clusters: 100, past: 10_000, nodes: 20, apps: 10, seconds: 30 };
const { clusters: CLUSTER_COUNT, past: PAST_COUNT, nodes: NODE_COUNT } = SIZE;
const LOAD = { perSecond: 200, seconds: SIZE.seconds };
const WAIT_TIMEOUT_MS = 900_000;
const TOKEN = 'the-token-of-this-benchmark';

interface Replica {
  url: string;
  process: RunningProcess;
}

const formatElapsed = (time: number): string => `${((Date.now() - time) / 1000).toFixed(1)} s`;

function formatPeakMemory({ process }: Replica): string {
  const [, kilobytes] = /VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${process.pid}/status`, 'utf8')) ?? [];
  return `${Math.round(Number(kilobytes) / 1024)} MB`;
}

async function sendRequest({ url }: Replica, path: string, body?: object): Promise<Response> {
  const headers = { authorization: `Bearer ${TOKEN}`, 'content-type': 'application/json' };
  const response = await fetch(url + path, { method: body ? 'POST' : 'GET', headers, body: JSON.stringify(body) });
  if (!response.ok) throw new Error(`${path}: ${response.status} ${await response.text()}`);
  return response;
}

const fetchJson = async <T>(replica: Replica, path: string): Promise<T> =>
  (await (await sendRequest(replica, path)).json()) as T;

/** Runs one real rollout of an empty pool, and stores copies of its record in every cluster. */
async function seedHistory(
  first: Sandbox,
  clusterConfigs: { kubeconfig: string; stateNamespace: string }[],
): Promise<void> {
  const { status, stderr } = await runRolloutCli(first, {
    name: 'model',
    maxParallel: NODE_COUNT,
    maxSurge: NODE_COUNT,
  });
  if (status !== 0) throw new Error(stderr);
  const clusters = await Promise.all(clusterConfigs.map(connect));
  const template = await readRecord(await connect(first), 'model');
  const limit = pLimit(8);
  const copies = Array.from({ length: PAST_COUNT - 1 }, (_, index) => {
    const name = `past-${index}`;
    const record = {
      ...template,
      name,
      createdAt: template.createdAt - index * 60_000,
      settings: { ...template.settings, name },
    };
    const cluster = clusters[index % clusters.length];
    return limit(() => cluster && createRecord(cluster, record));
  });
  await Promise.all(copies);
  for (const cluster of clusters) cluster.close();
}

async function measureReads({ url }: Replica, liveNames: string[]): Promise<void> {
  const paths = {
    healthz: ['/healthz'],
    'running rollout': liveNames.map((name) => `/v1/rollouts/${name}`),
    'past rollout': Array.from(
      { length: PAST_COUNT - 1 },
      (_, index) => `/v1/rollouts/past-${(index * 7919) % (PAST_COUNT - 1)}`,
    ),
    'page of 100': ['/v1/rollouts', '/v1/rollouts?state=running', '/v1/rollouts?cluster=cluster-4'],
    queue: ['/v1/queue'],
  };
  const child = fork(new URL('./service-load.ts', import.meta.url));
  child.send({ url, token: TOKEN, ...LOAD, paths } satisfies Load);
  const [{ milliseconds, failureCount }] = (await once(child, 'message')) as [Latencies];
  const getQuantileMs = (kind: string, fraction: number): number =>
    milliseconds[kind]?.toSorted((a, b) => a - b)[Math.floor(milliseconds[kind].length * fraction)] ?? Number.NaN;
  console.log(`${LOAD.perSecond} requests a second for ${LOAD.seconds} s, ${failureCount} failed:`);
  for (const kind of Object.keys(milliseconds)) {
    const [medianMs, p99Ms] = [getQuantileMs(kind, 0.5), getQuantileMs(kind, 0.99)];
    const ratio = (p99Ms / getQuantileMs('healthz', 0.99)).toFixed(2);
    console.log(`  ${kind.padEnd(16)} median ${medianMs.toFixed(1)} ms, p99 ${p99Ms.toFixed(1)} ms (${ratio}×)`);
  }
}

async function suspendLeader([first, second]: [Replica, Replica], liveNames: string[]): Promise<Replica> {
  const listLedRollouts = async (replica: Replica): Promise<string[]> => {
    const metrics = await (await sendRequest(replica, '/metrics')).text();
    return liveNames.filter((name) => metrics.includes(`noderoll_machines_total{cluster="${name}"`));
  };
  const [firstLed, secondLed] = [await listLedRollouts(first), await listLedRollouts(second)];
  const [suspended, survivor, orphanedRollouts] =
    firstLed.length >= secondLed.length ? [first, second, firstLed] : [second, first, secondLed];
  const { total } = await fetchJson<RolloutList>(survivor, '/v1/rollouts?state=running');
  console.log(
    `${total} rollouts running, led ${firstLed.length} and ${secondLed.length}. Peak memory ${[first, second].map(formatPeakMemory).join(' and ')}.`,
  );
  // SIGSTOP simulates the loss of its host. A leader that exits on the same host is replaced immediately.
  suspended.process.kill('SIGSTOP');
  const suspendedAt = Date.now();
  const progressQuery = 'type=node-phase,pod-evicted,machine-launched,machine-verified,machine-terminated&limit=1';
  await Promise.all(
    orphanedRollouts.map(async (name) => {
      const hasProgressed = async (): Promise<boolean> => {
        const { events } = await fetchJson<EventList>(survivor, `/v1/rollouts/${name}/events?${progressQuery}`);
        return Date.parse(events[0]?.at ?? '') > suspendedAt;
      };
      await waitUntil(hasProgressed, `${name} to move`, WAIT_TIMEOUT_MS);
      console.log(`  ${name} moved again ${formatElapsed(suspendedAt)} after its leader was lost.`);
    }),
  );
  suspended.process.kill();
  return survivor;
}

const redis = await startPrivateRedis();
const first = await startSandbox({ nodes: NODE_COUNT });
const sandboxes = [first, await startSandbox({ nodes: NODE_COUNT }), await startSandbox({ nodes: NODE_COUNT })];
try {
  // The idle clusters are state namespaces of the three control planes, each with its own connection and watch.
  const clusterConfigs = [];
  for (let index = 0; index < CLUSTER_COUNT; index++) {
    const { api, kubeconfig, provider } = sandboxes[index % sandboxes.length] ?? first;
    const stateNamespace = index < sandboxes.length ? 'kube-system' : `cluster-${index}`;
    if (index >= sandboxes.length) await api.create(createNamespace(stateNamespace));
    clusterConfigs.push({
      kubeconfig,
      stateNamespace,
      current: true,
      providers: { workers: { type: 'webhook', url: provider.url } },
    });
  }
  await seedHistory(first, clusterConfigs);
  first.fleet.target = 'v3';
  for (const sandbox of sandboxes) {
    const names = Array.from({ length: SIZE.apps }, (_, index) => `app-${index}`);
    await sandbox.apply(
      ...names.map((name) => [
        createDeployment(name, { replicas: 4, startMs: 2000 }),
        createPdb(name, { maxUnavailable: 1 }),
      ]),
    );
  }

  const config = join(first.controlPlane.directory, 'service.json');
  writeFileSync(
    config,
    JSON.stringify({
      clusters: Object.fromEntries(clusterConfigs.map((clusterConfig, index) => [`cluster-${index}`, clusterConfig])),
    }),
  );
  const startReplica = async (): Promise<Replica> => {
    const startedAt = Date.now();
    const process = startNoderoll(first, ['serve', '--config', config, '--listen', '0', '--redis-url', redis.url], {
      NODEROLL_API_TOKEN: TOKEN,
    });
    const replica = { process, url: await waitUntil(() => /Listening on (\S+)/.exec(process.stdout)?.[1]) };
    await waitUntil(
      async () => (await fetchJson<RolloutList>(replica, '/v1/rollouts')).total === PAST_COUNT,
      'every record',
      WAIT_TIMEOUT_MS,
    );
    console.log(
      `A replica read ${CLUSTER_COUNT} clusters and ${PAST_COUNT} rollouts in ${formatElapsed(startedAt)}, within ${formatPeakMemory(replica)}.`,
    );
    return replica;
  };
  const replicas: [Replica, Replica] = [await startReplica(), await startReplica()];

  const liveNames = sandboxes.map((_, index) => `cluster-${index}`);
  for (const name of liveNames) {
    await sendRequest(replicas[0], '/v1/rollouts', {
      name,
      cluster: name,
      nodes: { selector: 'pool=workers' },
      provider: 'workers',
    });
  }
  await waitUntil(
    () => sandboxes.every(({ audit }) => audit.findEvents({ type: 'evict' }).length > 0),
    'the rollouts to begin',
  );
  await measureReads(replicas[0], liveNames);
  const survivor = await suspendLeader(replicas, liveNames);
  for (const [index, { audit }] of sandboxes.entries()) {
    const getStatus = (): Promise<Rollout> => fetchJson(survivor, `/v1/rollouts/${liveNames[index]}`);
    await waitUntil(async () => (await getStatus()).state !== 'running', 'the rollout to end', WAIT_TIMEOUT_MS);
    const { down, doubleLaunches } = await audit.report();
    const [{ state }, { length: leakCount }] = [await getStatus(), await audit.findLeakedState()];
    console.log(
      `${liveNames[index]}: ${state}, ${down.length} workloads down, ${doubleLaunches} double launches, ${leakCount} leaks.`,
    );
    if (state !== 'done' || down.length + doubleLaunches + leakCount > 0) process.exitCode = 1;
  }
  console.log(`The survivor's peak memory: ${formatPeakMemory(survivor)}.`);
} finally {
  await Promise.all(sandboxes.map((sandbox) => sandbox.stop()));
  await redis.stop();
}
process.exit();

// The load of bench/service.ts, in a process of its own so that the simulated kubelets do not delay it.
import { once } from 'node:events';
import { Agent, get } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';

export interface Load {
  url: string;
  token: string;
  perSecond: number;
  seconds: number;
  /** Paths by request kind. Both the kinds and their paths are used round-robin. */
  paths: Record<string, string[]>;
}

export interface Latencies {
  milliseconds: Record<string, number[]>;
  failureCount: number;
}

const [{ url, token, perSecond, seconds, paths }] = (await once(process, 'message')) as [Load];
const options = { agent: new Agent({ keepAlive: true }), headers: { authorization: `Bearer ${token}` } };
const kinds = Object.entries(paths).map(([kind, kindPaths]) => ({ kind, kindPaths, latenciesMs: [] as number[] }));
let failureCount = 0;

async function measureRequest(path: string, latenciesMs: number[]): Promise<void> {
  const sentAt = performance.now();
  const [response] = await once(get(url + path, options), 'response');
  await once(response.resume(), 'end');
  if (response.statusCode !== 200) failureCount++;
  latenciesMs.push(performance.now() - sentAt);
}

// Open-loop load: each request is sent on schedule, regardless of pending responses.
const requests: Promise<void>[] = [];
const start = performance.now();
for (let round = 0; requests.length < perSecond * seconds; round++) {
  for (const { kindPaths, latenciesMs } of kinds) {
    const delayMs = start + (requests.length * 1000) / perSecond - performance.now();
    if (delayMs > 0) await sleep(delayMs);
    requests.push(measureRequest(kindPaths[round % kindPaths.length] ?? '', latenciesMs));
  }
}
await Promise.all(requests);
const milliseconds = Object.fromEntries(kinds.map(({ kind, latenciesMs }) => [kind, latenciesMs]));
process.send?.({ milliseconds, failureCount } satisfies Latencies, () => process.exit());

import { setMaxListeners } from 'node:events';
import { Agent } from 'node:http';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Api } from '../../src/cluster/api.ts';
import { Cache } from '../../src/cluster/cache.ts';
import { Lease } from '../../src/cluster/lease.ts';
import { parseRollout } from '../../src/control/parse-rollout.ts';
import { createRolloutRecord } from '../../src/model/record.ts';
import { getSuspensionReason, type RolloutView } from '../../src/model/view.ts';
import { startLoopbackServer } from '../providers/loopback.ts';

async function startApi(handle: Parameters<typeof startLoopbackServer>[0]) {
  const server = await startLoopbackServer(handle);
  onTestFinished(server.close);
  const credentials = async () => ({ agent: new Agent(), headers: {} });
  return new Api({ context: 'test', server: server.url, credentials, expire() {}, close() {} });
}

test('a leader whose Lease has not been renewed sends no write, before the Lease can be acquired by another', async () => {
  const writes: unknown[] = [];
  const api = await startApi(({ method, url }, body) => {
    if (url === '/write') writes.push(JSON.parse(body));
    return method === 'POST' ? { body } : { status: method === 'GET' ? 404 : 503 };
  });
  const cluster: any = { api, stateNamespace: 'default' };
  const lease = await Lease.acquire(cluster, { identity: 'one' }, new AbortController().signal, () => {});
  onTestFinished(() => lease.release());
  await api.gated(lease).post('/write', 'in time');

  vi.setSystemTime(Date.now() + 10_001);
  onTestFinished(() => void vi.useRealTimers());
  await expect(api.gated(lease).post('/write', 'late')).rejects.toThrow('was last renewed');
  expect(writes).toEqual(['in time']);
});

test('a running rollout is suspended while a watch is broken', async () => {
  const api = await startApi(({ url }) =>
    url?.includes('watch=true') ? { status: 503 } : { body: '{"metadata":{"resourceVersion":"1"}}' },
  );
  const cache = await Cache.load(api);
  const provider = { type: 'webhook', url: 'http://127.0.0.1' } as const;
  const spec = parseRollout({ name: 'pool', nodes: { selector: 'pool=a' }, provider });
  const record = createRolloutRecord(spec, 0);
  const progress = { ...record.progress, phase: 'running' };
  const getReason = () =>
    getSuspensionReason({
      record,
      progress,
      staleness: cache.staleness,
      isRelisting: cache.isRelisting,
    } as RolloutView);
  expect(getReason()).toBeUndefined();

  const watching = new AbortController();
  setMaxListeners(0, watching.signal);
  onTestFinished(() => watching.abort());
  await new Promise<void>((onHealth) => cache.watch(watching.signal, () => {}, onHealth));
  expect(getReason()).toMatchObject({ reason: 'cluster-unreachable' });
});

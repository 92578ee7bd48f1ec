import type { FakeCloud } from '../conformance.ts';
import { startLoopbackServer } from '../loopback.ts';

/** The webhook protocol over a list of machines. */
export async function createFakeWebhook(): Promise<FakeCloud> {
  let sequenceNumber = 0;
  let writeCount = 0;
  let fault: string | undefined;
  let capacityError: string | undefined;
  const createInstance = (version: string, zone = 'a', key?: string) => {
    const id = `rack/${++sequenceNumber}`;
    return { id, providerID: `metal://${id}`, zone, version, key, outdated: version !== 'v2', state: 'running' };
  };
  let instances = ['a', 'b', 'c'].map((zone) => createInstance('v1', zone));

  function write(method: string | undefined, path: string, body: string) {
    if (method === 'POST') {
      const { key, zone, version = 'v2' } = JSON.parse(body);
      if (capacityError) return { status: 507, body: capacityError };
      if (!instances.some((instance) => instance.key === key)) instances.push(createInstance(version, zone, key));
      return { body: JSON.stringify(instances.find((instance) => instance.key === key)) };
    }
    const target = instances.find(({ id }) => id === decodeURIComponent(path.split('/')[2]!));
    instances = instances.filter((instance) => instance !== target);
    return { status: target ? 204 : 404 };
  }

  const server = await startLoopbackServer(({ method, url }, body) => {
    if (method === 'GET') return { body: JSON.stringify({ instances }) };
    const faultMode = fault;
    fault = undefined;
    writeCount++;
    if (faultMode === 'throttled') return { status: 429 };
    const response = write(method, url!, body);
    return faultMode === 'lost' ? faultMode : response;
  });
  return {
    config: { type: 'webhook', url: server.url },
    listLiveMachines: () => instances.map(({ providerID, zone, outdated }) => ({ providerID, zone, old: outdated })),
    getWriteCount: () => writeCount,
    failNextWrite: (faultMode) => {
      fault = faultMode;
    },
    crash: (providerID) => (instances = instances.filter((instance) => instance.providerID !== providerID)),
    exhaustCapacity: (message) => (capacityError = message),
    close: server.close,
  };
}

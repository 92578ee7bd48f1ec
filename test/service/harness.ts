import { createParser } from 'eventsource-parser';
import { pino } from 'pino';
import { onTestFinished } from 'vitest';
import { parseConfig } from '../../src/service/config.ts';
import { type ServiceOptions, startService } from '../../workers/serve.ts';
import { type Sandbox, waitUntil } from '../support/index.ts';

export const ADMIN_TOKEN = 'token-of-the-admin';

/** Creates a submission for the sandbox's pool. */
export const createSubmission = (settings: object = {}) => ({
  name: 'workers',
  nodes: { selector: 'pool=workers' },
  provider: 'workers',
  canary: { soak: '0s' },
  ...settings,
});

export const createServiceConfig = (sandbox: Sandbox, settings: object = {}) => ({
  providers: { workers: { type: 'webhook', url: sandbox.provider.url } },
  ...settings,
});

/** Two configured clusters on one control plane, with separate records and Leases. */
export const TWO_CLUSTERS = {
  prod: { context: 'sandbox' },
  staging: { context: 'sandbox', stateNamespace: 'default' },
};

export function createApiClient(url: string, token: string | null = ADMIN_TOKEN) {
  const authHeaders: Record<string, string> = token ? { authorization: `Bearer ${token}` } : {};
  async function call(method: string, path: string, body?: unknown, type = 'application/json') {
    const headers = { ...authHeaders, ...(body !== undefined && { 'content-type': type }) };
    const response = await fetch(url + path, {
      method,
      headers,
      body: typeof body === 'string' ? body : JSON.stringify(body),
    });
    const isStream = response.headers.get('content-type') === 'text/event-stream';
    const text = isStream ? `${await response.body?.cancel()}` : await response.text();
    const json: any = response.headers.get('content-type')?.includes('json') && text ? JSON.parse(text) : undefined;
    return { status: response.status, headers: response.headers, text, json };
  }
  const get = async (path: string) => (await call('GET', path)).json;
  return {
    url,
    call,
    get,
    as: (otherToken: string | null) => createApiClient(url, otherToken),
    post: (path: string, body?: unknown) => call('POST', path, body),
    async submit(settings?: object) {
      const { status, json, text } = await call('POST', '/v1/rollouts', createSubmission(settings));
      if (status !== 201) throw new Error(`${status} ${text}`);
      return json;
    },
    /** Waits until the rollout's state equals `expected`, or its status satisfies that predicate. */
    waitForRollout: (name: string, expected: string | ((status: any) => unknown)) =>
      waitUntil(
        async () => {
          const status = await get(`/v1/rollouts/${name}`);
          if (typeof expected === 'string' ? status.state === expected && !status.pending : expected(status))
            return status;
          throw new Error(JSON.stringify(status));
        },
        `${name} to reach ${expected}`,
        60_000,
      ),
    async listen(query = '', lastId?: string) {
      const abortController = new AbortController();
      const close = () => abortController.abort();
      onTestFinished(close);
      const headers = { ...authHeaders, ...(lastId && { 'last-event-id': lastId }) };
      const response = await fetch(`${url}/v1/events${query}`, { headers, signal: abortController.signal });
      const messages: any[] = [];
      const parser = createParser({ onEvent: ({ id, data }) => messages.push({ ...JSON.parse(data), id }) });
      const ended = (async () => {
        for await (const text of response.body!.pipeThrough(new TextDecoderStream())) parser.feed(text);
      })().catch(() => {});
      await waitUntil(() => messages.length > 0);
      return { messages, close, ended };
    },
  };
}

/** Starts the service in this process. It stops with the sandbox. */
export async function startTestService(sandbox: Sandbox, settings: object = {}, options: Partial<ServiceOptions> = {}) {
  const logs: string[] = [];
  const service = await startService({
    config: parseConfig(createServiceConfig(sandbox, settings)),
    listen: { host: '127.0.0.1', port: 0 },
    adminToken: ADMIN_TOKEN,
    kubeconfig: sandbox.kubeconfig,
    log: pino({ level: 'debug' }, { write: (line) => void logs.push(line) }),
    ...options,
  });
  sandbox.onStop(service.stop);
  return { ...createApiClient(service.url), logs, stop: service.stop };
}

import { afterEach, describe, expect, it, onTestFinished, vi } from 'vitest';
import { InputError } from '../../../src/model/errors.ts';
import { webhookConfig } from '../../../src/providers/webhook/config.ts';
import { describeConformance } from '../conformance.ts';
import { ProviderHost } from '../context.ts';
import { startLoopbackServer } from '../loopback.ts';
import { createFakeWebhook } from './fake.ts';

describeConformance('webhook', createFakeWebhook);

afterEach(() => vi.unstubAllEnvs());

const instance = { id: 'm1', providerID: 'metal://m1', zone: 'a', outdated: true, state: 'running' };
const createListResponse = (...instances) => ({ body: JSON.stringify({ instances }) });

async function startWithHandler(handle: Parameters<typeof startLoopbackServer>[0], { path = '', ...settings } = {}) {
  const server = await startLoopbackServer(handle);
  onTestFinished(server.close);
  return new ProviderHost({ type: 'webhook', url: server.url + path, ...settings }).start();
}

describe('the webhook provider', () => {
  it('sends the token, keeps the URL’s path and query, and escapes ids', async () => {
    vi.stubEnv('HOOK_TOKEN', 'sesame\n');
    const requests: unknown[] = [];
    const provider = await startWithHandler(
      ({ url, headers }) => {
        requests.push([url, headers.authorization]);
        return {};
      },
      { path: '/pool/?site=b', tokenFrom: 'HOOK_TOKEN' } as object,
    );
    await provider.terminate!({}, { ...instance, id: 'rack 1/a?b#c' } as never);
    expect(requests).toEqual([['/pool/instances/rack%201%2Fa%3Fb%23c?site=b', 'Bearer sesame']]);
  });

  it('parses a response with a BOM, numeric names, nulls and mixed case', async () => {
    const { body } = createListResponse({
      id: 7,
      providerID: null,
      zone: '',
      outdated: false,
      state: 'Pending',
      version: 2,
    });
    const provider = await startWithHandler(() => ({ body: `\uFEFF${body}` }));
    expect((await provider.listInventory({})).machines).toEqual([
      { id: '7', outdated: false, state: 'pending', version: '2' },
    ]);
  });

  it.each([
    ['is not JSON', { body: '<html>' }],
    ['instances is invalid', { body: '{}' }],
    ['instances[0].outdated is invalid', createListResponse({ ...instance, outdated: 'no' })],
    ['instances[0].id is invalid', createListResponse({ ...instance, id: '..' })],
    ['two instances have the id "m1"', createListResponse(instance, { ...instance, providerID: 'metal://m2' })],
    [
      'two instances have the providerID',
      createListResponse(instance, { ...instance, id: 'm2', providerID: 'METAL://m1' }),
    ],
    ['nests deeper than 32', { body: `{"instances":[],"x":${'['.repeat(1e5)}${']'.repeat(1e5)}}` }],
    ['larger than 16 MiB', { body: ' '.repeat(17 * 2 ** 20) }],
  ])('rejects a response with the message "%s"', async (expectedMessage, response) => {
    await expect((await startWithHandler(() => response)).listInventory({})).rejects.toThrow(expectedMessage);
  });

  it('does not follow a redirect', async () => {
    const paths: unknown[] = [];
    const provider = await startWithHandler(({ url }) => {
      paths.push(url);
      return { status: 307, headers: { location: '/elsewhere' } };
    });
    await expect(provider.resolveTarget()).rejects.toThrow(/redirects are not followed. Check provider.url/);
    expect(paths).toEqual(['/instances']);
  });

  it('times out if the server never responds', async () => {
    const provider = await startWithHandler(() => new Promise(() => {}), { timeout: '50ms' } as object);
    await expect(provider.listInventory({})).rejects.toThrow('timed out after 50ms');
  });

  it('keeps the token and the query out of errors, even if the server echoes them', async () => {
    vi.stubEnv('HOOK_TOKEN', 'open-sesame');
    const provider = await startWithHandler(
      ({ url, headers }) => ({ status: 401, body: `${url} ${headers.authorization} signed+value` }),
      { path: '?sig=signed%2Bvalue', tokenFrom: 'HOOK_TOKEN' } as object,
    );
    const error = await provider.resolveTarget().catch((thrown) => thrown);
    expect(error).toBeInstanceOf(InputError);
    expect(error.message).toContain('HTTP 401');
    expect(error.message).not.toMatch(/sesame|signed/);
  });

  it('rejects a missing token, a password in the URL and a token in place of a name', async () => {
    await expect(startWithHandler(() => ({}), { tokenFrom: 'NO_SUCH_TOKEN' } as object)).rejects.toThrow('is not set');
    for (const bad of [{ url: 'http://me:sesame@127.0.0.1' }, { url: 'http://127.0.0.1', tokenFrom: 'open-sesame' }]) {
      const { error } = webhookConfig.safeParse({ type: 'webhook', ...bad });
      expect(error?.message).toMatch(/password|environment variable/);
      expect(error?.message).not.toContain('sesame');
    }
  });

  it('reports the manual steps for a rollback if the webhook returns no versions', async () => {
    const provider = await startWithHandler(() => createListResponse(instance));
    await expect(provider.resolveRollbackTarget(await provider.resolveTarget())).rejects.toThrow(/returned no version/);
  });
});

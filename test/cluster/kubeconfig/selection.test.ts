import { delimiter } from 'node:path';
import { expect, test, vi } from 'vitest';
import { stringify } from 'yaml';
import { InputError } from '../../../src/model/errors.ts';
import { CLUSTER, connect, createKubeconfig, PORT, SERVER, writeTestFile } from './fixture.ts';

const createNamedKubeconfig = (name: string, token = name) => createKubeconfig({ token }, CLUSTER, name);
const setKubeconfigPaths = (...paths: string[]) => vi.stubEnv('KUBECONFIG', paths.join(delimiter));

async function getObservedToken(options = {}) {
  return (await (await connect(options)).getIdentity()).authorization.replace('Bearer ', '');
}

function stubInClusterEnvironment() {
  writeTestFile('serviceaccount/ca.crt', SERVER.cert);
  writeTestFile('serviceaccount/token', 'pod');
  vi.stubEnv('KUBERNETES_SERVICE_HOST', '127.0.0.1');
  vi.stubEnv('KUBERNETES_SERVICE_PORT', `${PORT}`);
}

test('--kubeconfig wins over KUBECONFIG, which wins over ~/.kube/config', async () => {
  writeTestFile('.kube/config', createNamedKubeconfig('home'));
  expect(await getObservedToken()).toBe('home');
  setKubeconfigPaths(writeTestFile('env', createNamedKubeconfig('env')));
  expect(await getObservedToken()).toBe('env');
  expect(await getObservedToken({ kubeconfig: writeTestFile('flag', createNamedKubeconfig('flag')) })).toBe('flag');
});

test('of several files in KUBECONFIG the first definition wins, and missing or empty files are skipped', async () => {
  const files = [
    writeTestFile('a', createNamedKubeconfig('prod', 'first')),
    writeTestFile('b', createNamedKubeconfig('test')),
    writeTestFile('c', createNamedKubeconfig('prod', 'last')),
  ];
  setKubeconfigPaths('', `${files[0]}.missing`, writeTestFile('empty', ''), ...files);
  expect(await getObservedToken()).toBe('first');
  expect(await getObservedToken({ context: 'test' })).toBe('test');
});

test('a context may reference entries in other files, each with paths relative to itself', async () => {
  const { contexts, clusters, users } = createKubeconfig(
    { tokenFile: 'token' },
    { server: CLUSTER.server, 'certificate-authority': 'ca.crt' },
  );
  writeTestFile('users/token', 'beside-the-user\n');
  writeTestFile('clusters/ca.crt', SERVER.cert);
  setKubeconfigPaths(
    writeTestFile('contexts', { contexts }),
    writeTestFile('clusters/config', { clusters }),
    writeTestFile('users/config', { users }),
  );
  expect(await getObservedToken({ context: 'main' })).toBe('beside-the-user');
});

test.each([
  ['JSON', JSON.stringify(createNamedKubeconfig('main'))],
  ['CRLF with a byte order mark', `\uFEFF${stringify(createNamedKubeconfig('main')).replaceAll('\n', '\r\n')}`],
  ["PowerShell's UTF-16", Buffer.from(`\uFEFF${stringify(createNamedKubeconfig('main'))}`, 'utf16le')],
  ['a file with unset fields', createKubeconfig({ token: 'main', exec: null, 'client-key': '' })],
  [
    'a file with a broken entry that is not in use',
    { ...createNamedKubeconfig('main'), clusters: [{ name: 'old' }, ...createNamedKubeconfig('main').clusters] },
  ],
])('%s is read', async (_, content) => {
  writeTestFile('.kube/config', content);
  expect(await getObservedToken()).toBe('main');
});

test('a missing context is rejected with those that exist, and no other is used', async () => {
  setKubeconfigPaths(
    writeTestFile('a', createNamedKubeconfig('prod')),
    writeTestFile('b', createNamedKubeconfig('test')),
  );
  await expect(connect({ context: 'prd' })).rejects.toThrow(/no context "prd".*: prod, test\./);
  await expect(connect({ context: 'prd' })).rejects.toBeInstanceOf(InputError);
});

test.each([
  [{ 'current-context': '' }, 'no current context. Name one with --context'],
  [{ 'current-context': 'deleted' }, 'no context "deleted"'],
  [{ users: null }, 'names the user "main", which no kubeconfig defines'],
  [{ clusters: [{ name: 'main', cluster: {} }] }, 'is malformed. server'],
])('a kubeconfig with %j is rejected, even inside a pod', async (change, message) => {
  stubInClusterEnvironment();
  writeTestFile('.kube/config', { ...createNamedKubeconfig('main'), ...change });
  await expect(connect()).rejects.toThrow(message);
});

test('broken YAML is rejected by line, without quoting it', async () => {
  writeTestFile('.kube/config', 'users:\n- name: a\n  user: {token: hunter2: x]\n');
  await expect(connect()).rejects.toThrow(/config is not valid YAML at line 3\.$/);
  writeTestFile('.kube/config', 'users:\n- name: a\n  user: {token: *hunter2}\n');
  await expect(connect()).rejects.toThrow(/config is not valid YAML\.$/);
});

test('with no kubeconfig and no pod, the error says which paths were searched', async () => {
  await expect(connect()).rejects.toThrow(/No kubeconfig found at .*\.kube.config/);
});

test('in a pod the service account is used, and its rotated token is reloaded', async () => {
  stubInClusterEnvironment();
  const { context, getIdentity } = await connect();
  expect([context, (await getIdentity()).authorization]).toEqual(['in-cluster', 'Bearer pod']);
  writeTestFile('serviceaccount/token', 'rotated');
  vi.setSystemTime(Date.now() + 61_000);
  await expect.poll(async () => (await getIdentity()).authorization, { timeout: 30_000 }).toBe('Bearer rotated');
});

test('the in-cluster configuration never replaces a requested file or context', async () => {
  stubInClusterEnvironment();
  await expect(connect({ kubeconfig: 'missing' })).rejects.toThrow('Cannot read the kubeconfig missing');
  await expect(connect({ context: 'prod' })).rejects.toThrow('no context "prod"');
  setKubeconfigPaths('mistyped');
  await expect(connect()).rejects.toThrow('No kubeconfig found at mistyped');
});

import { existsSync } from 'node:fs';
import { delimiter, dirname } from 'node:path';
import { beforeEach, expect, test, vi } from 'vitest';
import { stringify } from 'yaml';
import { getObservedIdentity, writeTestFile } from './fixture.ts';

const HEADER = { apiVersion: 'kubectl.config.k8s.io/v1', kind: 'Preference' };
const DENY_ALL = { ...HEADER, credentialPluginPolicy: 'DenyAll' };

let pluginPath: string;

/** The plugin's token is `directory`, and it creates a marker file when it runs. */
function writePlugin(directory: string): string {
  return writeTestFile(`${directory}/login`, `#!/bin/sh\n: > "$0.ran"\necho '{"status":{"token":"${directory}"}}'\n`);
}

function createAllowlist(...entries: object[]): object {
  return { ...HEADER, credentialPluginPolicy: 'Allowlist', credentialPluginAllowlist: entries };
}

async function getAuthorization(command = 'login', settings: object = {}): Promise<string> {
  return (await getObservedIdentity({ exec: { apiVersion: 'client.authentication.k8s.io/v1', command, ...settings } }))
    .authorization;
}

async function expectRejection(message: RegExp, path = pluginPath): Promise<void> {
  await expect(getAuthorization(path)).rejects.toThrow(message);
  expect(existsSync(`${path}.ran`)).toBe(false);
}

beforeEach(() => {
  pluginPath = writePlugin('trusted');
  vi.stubEnv('PATH', `${dirname(pluginPath)}${delimiter}${process.env.PATH}`);
});

test.each(['v1', 'v1beta1'])('DenyAll in a %s file stops the plugin from running', async (version) => {
  writeTestFile('.kube/kuberc', { ...DENY_ALL, apiVersion: `kubectl.config.k8s.io/${version}` });
  await expectRejection(/login" is not allowed.*\.kube\/kuberc.*DenyAll/);
});

test('DenyAll does not affect a static token', async () => {
  writeTestFile('.kube/kuberc', DENY_ALL);
  expect((await getObservedIdentity({ token: 'static' })).authorization).toBe('Bearer static');
});

test.each([
  ['an empty file', ''],
  ['no policy', { ...HEADER, aliases: [{ name: 'g', command: 'get' }] }],
  ['an empty policy', { ...HEADER, credentialPluginPolicy: '' }],
  ['AllowAll', { ...HEADER, credentialPluginPolicy: 'AllowAll' }],
])('%s allows the plugin', async (_, content) => {
  writeTestFile('.kube/kuberc', content);
  expect(await getAuthorization()).toBe('Bearer trusted');
});

test.each(['command', 'name'])('an allowlist entry with %s matches by name or by resolved path', async (key) => {
  for (const entry of ['login', pluginPath]) {
    writeTestFile('.kube/kuberc', createAllowlist({ [key]: 'other' }, { [key]: entry }));
    expect(await getAuthorization('login')).toBe('Bearer trusted');
    expect(await getAuthorization(pluginPath)).toBe('Bearer trusted');
  }
});

test('an allowlist rejects a plugin with the same name in another directory', async () => {
  writeTestFile('.kube/kuberc', createAllowlist({ command: 'login' }));
  await expectRejection(/is not allowed.*credentialPluginAllowlist/, writePlugin('untrusted'));
});

test("PATH in the kubeconfig's env does not replace an allowed plugin", async () => {
  writeTestFile('.kube/kuberc', createAllowlist({ command: 'login' }, { command: 'missing' }));
  const env = [{ name: 'PATH', value: dirname(writePlugin('untrusted')) }];
  expect(await getAuthorization('login', { env })).toBe('Bearer trusted');
  writeTestFile('untrusted/missing', '#!/bin/sh\n');
  await expect(getAuthorization('missing', { env, installHint: 'Install it.' })).rejects.toThrow(
    'is not on PATH. Install it.',
  );
});

test('KUBERC replaces the default file, and must exist', async () => {
  writeTestFile('.kube/kuberc', HEADER);
  const path = writeTestFile('custom', DENY_ALL);
  vi.stubEnv('KUBERC', path);
  await expectRejection(/custom.*DenyAll/);
  vi.stubEnv('KUBERC', `${path}-missing`);
  await expectRejection(/Cannot read the kuberc .*custom-missing/);
});

test.each([
  ['KUBERC', 'off'],
  ['KUBECTL_KUBERC', 'false'],
  ['KUBECTL_KUBERC', 'FALSE'],
])('%s=%s disables the policy', async (name, value) => {
  writeTestFile('.kube/kuberc', DENY_ALL);
  vi.stubEnv(name, value);
  expect(await getAuthorization()).toBe('Bearer trusted');
});

test('a document of an unknown version is skipped', async () => {
  writeTestFile(
    '.kube/kuberc',
    `${stringify({ ...HEADER, apiVersion: 'kubectl.config.k8s.io/v9' })}---\n${stringify(DENY_ALL)}`,
  );
  await expectRejection(/DenyAll/);
});

test.each([
  ['an unknown policy', { ...HEADER, credentialPluginPolicy: 'denyall' }],
  ['Allowlist without a list', { ...HEADER, credentialPluginPolicy: 'Allowlist' }],
  ['a list without Allowlist', { ...HEADER, credentialPluginAllowlist: [{ command: 'login' }] }],
  ['an empty list', createAllowlist()],
  ['an empty entry', createAllowlist({ command: 'login' }, {})],
  ['an entry whose name and command differ', createAllowlist({ command: 'login', name: 'other' })],
  ['a path that is not normalized', createAllowlist({ command: 'login' }, { command: '/usr/../bin/login' })],
  ['no Preference document', { credentialPluginPolicy: 'DenyAll' }],
  ['invalid YAML', 'credentialPluginPolicy: [DenyAll'],
])('a kuberc with %s stops the plugin from running', async (_, content) => {
  writeTestFile('.kube/kuberc', content);
  await expectRejection(/[Tt]he kuberc .*\.kube\/kuberc/);
});

import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { listen } from '../../../sandbox/listen.ts';
import {
  CLIENT,
  CLUSTER,
  connect,
  createKubeconfig,
  encodeBase64,
  getObservedIdentity,
  writeTestFile,
} from './fixture.ts';

const apiVersion = 'client.authentication.k8s.io/v1';

describe('certificates', () => {
  test('a client certificate is presented, from data or from files', async () => {
    const inline = {
      'client-certificate-data': encodeBase64(CLIENT.cert),
      'client-key-data': encodeBase64(CLIENT.key),
    };
    expect((await getObservedIdentity(inline)).certificate).toBe('client');
    writeTestFile('.kube/me.crt', CLIENT.cert);
    writeTestFile('.kube/me.key', CLIENT.key);
    expect((await getObservedIdentity({ 'client-certificate': 'me.crt', 'client-key': 'me.key' })).certificate).toBe(
      'client',
    );
  });

  test('a missing or damaged key is named', async () => {
    const cert = { 'client-certificate-data': encodeBase64(CLIENT.cert) };
    await expect(getObservedIdentity({ ...cert, 'client-key': 'lost.key' })).rejects.toThrow(/Cannot read .*lost\.key/);
    await expect(getObservedIdentity({ ...cert, 'client-key-data': 'AAAA' })).rejects.toThrow(
      'certificate or key cannot be used',
    );
  });

  test('a server that the CA did not sign is rejected, unless verification is disabled', async () => {
    const { server } = CLUSTER;
    await expect(
      getObservedIdentity({}, { server, 'certificate-authority-data': encodeBase64(CLIENT.cert) }),
    ).rejects.toThrow('self-signed');
    await expect(getObservedIdentity({}, { server })).rejects.toThrow('self-signed');
    expect((await getObservedIdentity({}, { server, 'insecure-skip-tls-verify': true })).path).toBe('/version');
  });

  test('tls-server-name is sent and checked', async () => {
    expect((await getObservedIdentity({}, { ...CLUSTER, 'tls-server-name': 'kubernetes.test' })).servername).toBe(
      'kubernetes.test',
    );
    await expect(getObservedIdentity({}, { ...CLUSTER, 'tls-server-name': 'other.test' })).rejects.toThrow('altnames');
  });
});

test("a server's path is kept, as Rancher needs", async () => {
  expect((await getObservedIdentity({}, { ...CLUSTER, server: `${CLUSTER.server}/k8s/clusters/c-1/` })).path).toBe(
    '/k8s/clusters/c-1/version',
  );
});

test('impersonation headers are sent', async () => {
  const observed = await getObservedIdentity({ token: 't', as: 'operator', 'as-groups': ['a', 'b'] });
  expect(observed).toMatchObject({ 'impersonate-user': 'operator', 'impersonate-group': 'a, b' });
});

test('no token is sent over plain HTTP', async () => {
  const { port, close } = await listen(
    createServer((request, response) => response.end(JSON.stringify(request.headers))),
  );
  onTestFinished(close);
  expect(Object.keys(await getObservedIdentity({ token: 't' }, { server: `http://127.0.0.1:${port}` }))).not.toContain(
    'authorization',
  );
});

test("an oidc auth-provider's unexpired token is used", async () => {
  const token = `e30.${Buffer.from(JSON.stringify({ exp: Date.now() / 1000 + 3600 })).toString('base64url')}.x`;
  const observed = await getObservedIdentity({ 'auth-provider': { name: 'oidc', config: { 'id-token': token } } });
  expect(observed.authorization).toBe(`Bearer ${token}`);
});

describe('an exec plugin', () => {
  /** A plugin, named by a relative path, that prints these statuses in order and records each call. */
  async function connectWithPlugin(statuses: object[], settings = {}) {
    const record = writeTestFile('calls', '');
    writeTestFile(
      '.kube/bin/plugin',
      `#!${process.execPath}
      const fs = require('node:fs');
      const callIndex = fs.readFileSync(process.env.RECORD, 'utf8').split('\\n').length - 1;
      const call = { args: process.argv.slice(2), info: JSON.parse(process.env.KUBERNETES_EXEC_INFO) };
      fs.appendFileSync(process.env.RECORD, JSON.stringify(call) + '\\n');
      console.log(JSON.stringify({ status: ${JSON.stringify(statuses)}[callIndex] }));`,
    );
    const exec = { apiVersion, command: './bin/plugin', env: [{ name: 'RECORD', value: record }], ...settings };
    writeTestFile('.kube/config', createKubeconfig({ exec }));
    const readCalls = () =>
      readFileSync(record, 'utf8')
        .split('\n')
        .filter(Boolean)
        .map((line) => JSON.parse(line));
    return { ...(await connect()), readCalls };
  }

  test('runs once for many requests, with its arguments as written and the cluster it asked for', async () => {
    const { getIdentity, readCalls } = await connectWithPlugin([{ token: 'one' }], {
      args: ['a b', '$HOME', 7],
      provideClusterInfo: true,
    });
    const observed = await Promise.all([getIdentity(), getIdentity(), getIdentity()]);
    expect([...observed, await getIdentity()].map(({ authorization }) => authorization)).toEqual(
      Array(4).fill('Bearer one'),
    );
    expect(readCalls()).toEqual([
      {
        args: ['a b', '$HOME', '7'],
        info: { apiVersion, kind: 'ExecCredential', spec: { interactive: false, cluster: CLUSTER } },
      },
    ]);
  });

  test('runs again when its token has expired', async () => {
    const expirationTimestamp = new Date(Date.now() + 900_000).toISOString();
    const { getIdentity } = await connectWithPlugin([{ token: 'one', expirationTimestamp }, { token: 'two' }]);
    expect((await getIdentity()).authorization).toBe('Bearer one');
    vi.setSystemTime(Date.now() + 901_000);
    expect((await getIdentity()).authorization).toBe('Bearer two');
  });

  test('runs again after a 401, and may answer with a certificate', async () => {
    const { getIdentity } = await connectWithPlugin([
      { token: 'revoked' },
      { clientCertificateData: CLIENT.cert, clientKeyData: CLIENT.key },
    ]);
    expect((await getIdentity()).certificate).toBe('client');
  });

  test.each([
    [{ command: 'no-such-plugin', installHint: 'Install it first.' }, 'could not start (ENOENT). Install it first.'],
    [{ args: ['-e', 'console.log("hunter2"); process.exit(4)'] }, 'ended with status 4'],
    [{ args: ['-e', 'console.log("hunter2")'] }, 'did not print an ExecCredential'],
    [{ args: ['-e', 'console.log("hunter2".repeat(1e6))'] }, 'printed more than 1 MiB'],
    [{ interactiveMode: 'Always' }, 'needs a terminal'],
  ])('that fails is explained without its output: %j', async (settings, message) => {
    const error = await getObservedIdentity({ exec: { apiVersion, command: process.execPath, ...settings } }).catch(
      (thrown) => thrown,
    );
    expect(error).toMatchObject({ name: 'InputError', message: expect.stringContaining(message) });
    expect(error.message).not.toContain('hunter2');
  });
});

import { execFileSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:https';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import type { TLSSocket } from 'node:tls';
import { afterAll, afterEach, beforeEach, onTestFinished, vi } from 'vitest';
import { stringify } from 'yaml';
import { listen } from '../../../sandbox/listen.ts';
import { Api } from '../../../src/cluster/api.ts';
import type { ConnectOptions } from '../../../src/cluster/connection.ts';
import { loadConnection } from '../../../src/cluster/kubeconfig/load.ts';

const root = mkdtempSync(join(tmpdir(), 'noderoll-kubeconfig-'));
let home = root;

function createSelfSignedCertificate(name: string, altName = 'IP:127.0.0.1') {
  const [cert, key] = [join(root, `${name}.crt`), join(root, `${name}.key`)];
  const request = 'req -x509 -newkey rsa:2048 -nodes -days 2'.split(' ');
  const subject = ['-subj', `/CN=${name}`, '-addext', `subjectAltName=${altName}`];
  execFileSync('openssl', [...request, ...subject, '-out', cert, '-keyout', key], { stdio: 'pipe' });
  return { cert: readFileSync(cert, 'utf8'), key: readFileSync(key, 'utf8') };
}

export const SERVER = createSelfSignedCertificate('server', 'IP:127.0.0.1,DNS:kubernetes.test');
export const CLIENT = createSelfSignedCertificate('client');
export const encodeBase64 = (text: string) => Buffer.from(text).toString('base64');

/** A fake API server that echoes the request's headers and client certificate, and rejects the token `revoked`. */
const listener = await listen(
  createServer({ ...SERVER, ca: CLIENT.cert, requestCert: true, rejectUnauthorized: false }, (request, response) => {
    const socket = request.socket as TLSSocket;
    const certificate = socket.authorized ? socket.getPeerCertificate().subject.CN : undefined;
    response.statusCode = request.headers.authorization === 'Bearer revoked' ? 401 : 200;
    response.end(JSON.stringify({ ...request.headers, certificate, path: request.url, servername: socket.servername }));
  }),
);
export const PORT = listener.port;
export const CLUSTER = { server: `https://127.0.0.1:${PORT}`, 'certificate-authority-data': encodeBase64(SERVER.cert) };

beforeEach(() => {
  home = mkdtempSync(join(root, 'home-'));
  vi.stubEnv('HOME', home);
  for (const name of Object.keys(process.env)) if (/^KUBE|_proxy$/i.test(name)) vi.stubEnv(name, undefined);
});
afterEach(() => {
  vi.unstubAllEnvs();
  vi.useRealTimers();
});
afterAll(async () => {
  await listener.close();
  rmSync(root, { recursive: true });
});

/** Writes a file under this test's home directory. */
export function writeTestFile(name: string, content: string | Buffer | object) {
  const path = join(home, name);
  mkdirSync(dirname(path), { recursive: true });
  const bytes = typeof content === 'string' || Buffer.isBuffer(content) ? content : stringify(content);
  writeFileSync(path, bytes, { mode: 0o700 });
  return path;
}

export function createKubeconfig(user: object, cluster: object = CLUSTER, name = 'main') {
  return {
    'current-context': name,
    contexts: [{ name, context: { cluster: name, user: name } }],
    clusters: [{ name, cluster }],
    users: [{ name, user }],
  };
}

export async function connect(options: ConnectOptions = {}) {
  const connection = await loadConnection(options, join(home, 'serviceaccount'));
  onTestFinished(() => connection.close());
  return { context: connection.context, getIdentity: () => new Api(connection).request<any>('GET', '/version') };
}

/** Writes `user` to ~/.kube/config and returns the identity that the server observes. */
export async function getObservedIdentity(user: object, cluster?: object) {
  writeTestFile('.kube/config', createKubeconfig(user, cluster));
  return (await connect()).getIdentity();
}

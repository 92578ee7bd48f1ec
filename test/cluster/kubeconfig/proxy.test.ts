import { once } from 'node:events';
import { createServer as createHttpServer } from 'node:http';
import { type AddressInfo, connect, createServer, type Server } from 'node:net';
import { type Duplex, pipeline } from 'node:stream';
import { expect, onTestFinished, test, vi } from 'vitest';
import { getProxyFromEnvironment } from '../../../src/cluster/kubeconfig/agent.ts';
import { CLIENT, CLUSTER, encodeBase64, getObservedIdentity, PORT } from './fixture.ts';

const USER = { 'client-certificate-data': encodeBase64(CLIENT.cert), 'client-key-data': encodeBase64(CLIENT.key) };
const forwardSocket = (socket: Duplex) => pipeline(socket, connect(PORT, '127.0.0.1'), socket, () => {});

async function listenOnFreePort(server: Server) {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  return (server.address() as AddressInfo).port;
}

test('an HTTP proxy-url tunnels TLS, with the proxy password and the client certificate', async () => {
  const observed: unknown[] = [];
  const proxy = createHttpServer().on('connect', (request, socket) => {
    observed.push([request.url, request.headers['proxy-authorization']]);
    socket.write('HTTP/1.1 200 OK\r\n\r\n');
    forwardSocket(socket);
  });
  const cluster = { ...CLUSTER, 'proxy-url': `http://me:secret@127.0.0.1:${await listenOnFreePort(proxy)}` };
  expect((await getObservedIdentity(USER, cluster)).certificate).toBe('client');
  expect(observed).toEqual([[`127.0.0.1:${PORT}`, `Basic ${encodeBase64('me:secret')}`]]);
  const distrusted = { ...cluster, 'certificate-authority-data': encodeBase64(CLIENT.cert) };
  await expect(getObservedIdentity(USER, distrusted)).rejects.toThrow('self-signed');
});

test('a SOCKS5 proxy-url tunnels TLS', async () => {
  const ports: number[] = [];
  const proxy = createServer(async (socket) => {
    await once(socket, 'data');
    socket.write(Buffer.from([5, 0]));
    const [request] = await once(socket, 'data');
    ports.push(request.readUInt16BE(request.length - 2));
    socket.write(Buffer.from([5, 0, 0, 1, 0, 0, 0, 0, 0, 0]));
    forwardSocket(socket);
  });
  const cluster = { ...CLUSTER, 'proxy-url': `socks5://127.0.0.1:${await listenOnFreePort(proxy)}` };
  expect((await getObservedIdentity(USER, cluster)).certificate).toBe('client');
  expect(ports).toEqual([PORT]);
});

test('a malformed proxy-url is rejected without being quoted', async () => {
  await expect(getObservedIdentity({}, { ...CLUSTER, 'proxy-url': 'me:hunter2@proxy' })).rejects.toThrow(
    /^The proxy-url [^@]*$/,
  );
});

test.each([
  ['api.corp.test', '', true],
  ['api.corp.test', 'corp.test', false],
  ['api.corp.test', 'other.test, .corp.test', false],
  ['api.notcorp.test', 'corp.test', true],
  ['api.corp.test', '*', false],
  ['10.96.0.1', '10.96.0.0/12', false],
  ['10.200.0.1', '10.96.0.0/12', true],
  ['127.0.0.1', '', false],
])('HTTPS_PROXY for %s with NO_PROXY=%j is used: %s', (host, noProxy, isProxied) => {
  vi.stubEnv('HTTPS_PROXY', 'proxy.test:3128');
  vi.stubEnv('NO_PROXY', noProxy);
  expect(getProxyFromEnvironment(new URL(`https://${host}:6443`))).toBe(
    isProxied ? 'http://proxy.test:3128' : undefined,
  );
});

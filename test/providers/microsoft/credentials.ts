import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { type AddressInfo, createConnection } from 'node:net';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';
import { pipeline } from 'node:stream';
import tls from 'node:tls';
import { generate } from 'selfsigned';
import { vi } from 'vitest';

export const TOKEN = 'static-secret-token';

const certificate = await generate([{ name: 'commonName', value: '127.0.0.1' }], {
  keyType: 'ec',
  algorithm: 'sha256',
  extensions: [{ name: 'subjectAltName', altNames: [{ type: 7, ip: '127.0.0.1' }] }],
});

/** The Azure SDK sends tokens only over TLS. */
export async function startTlsProxy(plainUrl: string) {
  const server = tls.createServer({ key: certificate.private, cert: certificate.cert, noDelay: true }, (socket) => {
    const plain = createConnection({ host: '127.0.0.1', port: Number(new URL(plainUrl).port), noDelay: true });
    pipeline(socket, plain, socket, () => {});
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return { url: `https://127.0.0.1:${(server.address() as AddressInfo).port}`, close: () => server.close() };
}

/** Restricts the credential chain to the Azure CLI, and stubs `az` with a script that prints a static token. */
export function signIn() {
  const directory = mkdtempSync(join(tmpdir(), 'noderoll-azure-'));
  const response = JSON.stringify({ accessToken: TOKEN, expires_on: Math.floor(Date.now() / 1000) + 86_400 });
  writeFileSync(join(directory, 'az'), `#!/bin/sh\necho '${response}'\n`, { mode: 0o755 });
  writeFileSync(join(directory, 'ca.pem'), certificate.cert);
  const env = {
    AZURE_TOKEN_CREDENTIALS: 'AzureCliCredential',
    PATH: directory + delimiter + process.env.PATH,
    NODE_EXTRA_CA_CERTS: join(directory, 'ca.pem'),
    NO_PROXY: '127.0.0.1',
  };
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  // This process read NODE_EXTRA_CA_CERTS when it started.
  const { connect } = tls;
  const trust = vi
    .spyOn(tls, 'connect')
    .mockImplementation((options: any) => connect({ ...options, ca: options.ca ?? certificate.cert }));
  return {
    env,
    directory,
    signOut() {
      trust.mockRestore();
      vi.unstubAllEnvs();
      rmSync(directory, { recursive: true, force: true });
    },
  };
}

import { readFile } from 'node:fs/promises';
import { createServer, type Server } from 'node:https';
import { createSecureContext, type SecureContextOptions } from 'node:tls';
import type { Logger } from 'pino';
import { getErrorMessage, InputError } from '../model/errors.ts';
import type { ServiceConfig } from '../service/config.ts';

type TlsFiles = NonNullable<ServiceConfig['tls']>;

const RELOAD_INTERVAL_MS = 60_000;

/** Creates an HTTPS server that reloads its certificate every `RELOAD_INTERVAL_MS`. */
export async function createTlsServer(files: TlsFiles, log: Logger): Promise<Server> {
  const server = createServer(await loadCertificate(files));
  const reloadCertificate = (): Promise<void> =>
    loadCertificate(files).then(
      (options) => server.setSecureContext(options),
      (error) => log.warn(`The earlier certificate stays in use. ${getErrorMessage(error)}`),
    );
  const timer = setInterval(reloadCertificate, RELOAD_INTERVAL_MS).unref();
  return server.on('close', () => clearInterval(timer));
}

async function loadCertificate(files: TlsFiles): Promise<SecureContextOptions> {
  // If PEM content were given instead of a path, the `readFile` error would include it.
  if (`${files.cert}${files.key}`.includes('-----')) throw new InputError('tls: cert and key must be paths.', 'tls');
  try {
    const options = { cert: await readFile(files.cert), key: await readFile(files.key) };
    createSecureContext(options);
    return options;
  } catch (error) {
    throw new InputError(`tls: The certificate and key cannot be used: ${getErrorMessage(error)}`, 'tls');
  }
}

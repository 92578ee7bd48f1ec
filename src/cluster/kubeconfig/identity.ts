import { readFile } from 'node:fs/promises';
import { getErrorMessage, InputError } from '../../model/errors.ts';
import type { Identity, ResolvedContext, UserEntry } from './entries.ts';
import { runExecPlugin } from './exec-plugin.ts';

// The kubelet and certificate managers rotate token and certificate files at run time.
const FILE_RELOAD_INTERVAL_MS = 60_000;

/** A kubeconfig gives each certificate or key as base64 or as a path. */
export async function readDataOrFile(data: string | undefined, path: string | undefined): Promise<string | undefined> {
  if (data) return Buffer.from(data, 'base64').toString();
  if (!path) return undefined;
  return readFile(path, 'utf8').catch((error) => {
    throw new InputError(`Cannot read a file that the kubeconfig names: ${getErrorMessage(error)}`);
  });
}

export async function fetchIdentity(target: ResolvedContext, signal: AbortSignal): Promise<Identity> {
  const { user } = target;
  const cert = await readDataOrFile(user['client-certificate-data'], user['client-certificate']);
  const key = await readDataOrFile(user['client-key-data'], user['client-key']);
  const authorization = await getAuthorizationHeader(user);
  // As in kubectl, static credentials take precedence over an exec plugin.
  if (user.exec && !authorization && !cert) return runExecPlugin(user.exec, target.cluster, signal);
  return { authorization, cert, key, renewAt: Date.now() + FILE_RELOAD_INTERVAL_MS };
}

async function getAuthorizationHeader(user: UserEntry): Promise<string | undefined> {
  const token = (await readDataOrFile(undefined, user.tokenFile)) ?? user.token;
  if (token) return `Bearer ${token.trim()}`;
  if (user.username) return `Basic ${Buffer.from(`${user.username}:${user.password ?? ''}`).toString('base64')}`;
  return user['auth-provider'] && getAuthProviderHeader(user['auth-provider']);
}

/** Delegates legacy `auth-provider` entries, such as `oidc`, to client-node, which is imported lazily. */
async function getAuthProviderHeader(authProvider: { name: string }): Promise<string> {
  const { KubeConfig } = await import('@kubernetes/client-node');
  const config = new KubeConfig();
  config.loadFromClusterAndUser({ name: 'cluster', server: '', skipTLSVerify: false }, { name: 'user', authProvider });
  const request: { headers: Record<string, string> } = { headers: {} };
  // Its errors may quote a token.
  await config.applyToHTTPSOptions(request).catch(() => {});
  if (request.headers.Authorization) return request.headers.Authorization;
  throw new InputError(`The kubeconfig's auth-provider "${authProvider.name}" gave no token. Sign in again.`);
}

export function getImpersonationHeaders(user: UserEntry): Record<string, string | string[]> {
  const extras = Object.entries(user['as-user-extra'] ?? {});
  const headers = [
    ['impersonate-user', user.as],
    ['impersonate-uid', user['as-uid']],
    ['impersonate-group', user['as-groups']],
    ...extras.map(([key, values]) => [`impersonate-extra-${encodeURIComponent(key)}`, values]),
  ];
  return Object.fromEntries(headers.filter(([, value]) => value?.length));
}

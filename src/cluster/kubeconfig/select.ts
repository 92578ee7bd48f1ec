import { existsSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { isIPv6 } from 'node:net';
import { homedir } from 'node:os';
import { basename, delimiter, dirname, join, resolve } from 'node:path';
import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
import { parseDocument } from 'yaml';
import type { z } from 'zod';
import { getErrorMessage, InputError } from '../../model/errors.ts';
import type { ConnectOptions } from '../connection.ts';
import { clusterEntry, contextEntry, kubeconfigFile, type ResolvedContext, userEntry } from './entries.ts';

const SERVICE_ACCOUNT_DIRECTORY = '/var/run/secrets/kubernetes.io/serviceaccount';
const MAX_CONTEXTS_LISTED = 20;

type KubeconfigFile = z.output<typeof kubeconfigFile> & { path: string };

/**
 * Finds the context by kubectl's rules. The client library's loader is not used: it lets the last file win, rejects
 * repeated names and missing files, and drops `tokenFile` and `as-groups`.
 */
export async function selectContext(
  options: ConnectOptions,
  serviceAccountDirectory = SERVICE_ACCOUNT_DIRECTORY,
): Promise<ResolvedContext> {
  const candidates = (process.env.KUBECONFIG || join(homedir(), '.kube', 'config')).split(delimiter).filter(Boolean);
  const paths = options.kubeconfig ? [options.kubeconfig] : candidates.filter((path) => existsSync(path));
  const files = await Promise.all(paths.map(readKubeconfig));
  const name = options.context || files.find((file) => file['current-context'])?.['current-context'];
  if (name) return resolveContext(files, name);
  // Never fall back to the in-cluster configuration if a kubeconfig is given or defines contexts.
  if (files.some((file) => file.contexts?.length) || options.kubeconfig) {
    throw new InputError(`The kubeconfig has no current context. Name one with --context. ${formatContextList(files)}`);
  }
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port } = process.env;
  const tokenFile = join(serviceAccountDirectory, 'token');
  if (process.env.KUBECONFIG || !host || !port || !existsSync(tokenFile)) {
    throw new InputError(`No kubeconfig found at ${candidates.join(' or ')}. Pass --kubeconfig, or set KUBECONFIG.`);
  }
  const server = `https://${isIPv6(host) ? `[${host}]` : host}:${port}`;
  const cluster = { server, 'certificate-authority': join(serviceAccountDirectory, 'ca.crt') };
  return { context: 'in-cluster', cluster, user: { tokenFile } };
}

async function readKubeconfig(path: string): Promise<KubeconfigFile> {
  const bytes = await readFile(path).catch((error) => {
    throw new InputError(`Cannot read the kubeconfig ${path}: ${getErrorMessage(error)}`);
  });
  const document = parseDocument(legacyHookDecode(bytes), { merge: true, uniqueKeys: false });
  // The parser's own message quotes the line, which may hold a token.
  const [error] = document.errors;
  if (error) throw new InputError(`The kubeconfig ${path} is not valid YAML at line ${error.linePos?.[0].line}.`);
  let content: unknown;
  try {
    content = document.toJS();
  } catch {
    throw new InputError(`The kubeconfig ${path} is not valid YAML.`);
  }
  return { ...parseWithSchema(kubeconfigFile, content ?? {}, `The kubeconfig ${path}`), path };
}

export function parseWithSchema<T>(schema: z.ZodType<T>, value: unknown, subject: string): T {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const issueMessages = result.error.issues.map(({ path, message }) =>
    [path.join('.'), message].filter(Boolean).join(': '),
  );
  throw new InputError(`${subject} is malformed. ${issueMessages.slice(0, 3).join('; ')}`);
}

function formatContextList(files: KubeconfigFile[]): string {
  const names = [...new Set(files.flatMap((file) => file.contexts ?? []).map(({ name }) => name))];
  if (files.length === 0) return 'No kubeconfig was found: pass --kubeconfig, or set KUBECONFIG.';
  const ellipsis = names.length > MAX_CONTEXTS_LISTED ? ', …' : '';
  const list = names.slice(0, MAX_CONTEXTS_LISTED).join(', ') || 'none';
  return `Contexts in ${files.map(({ path }) => path).join(', ')}: ${list}${ellipsis}.`;
}

function resolveContext(files: KubeconfigFile[], context: string): ResolvedContext {
  function findEntry<T>(kind: 'context' | 'cluster' | 'user', name: string, schema: z.ZodType<T>): [T, string] {
    for (const file of files) {
      const entry = file[`${kind}s`]?.find((candidate) => candidate.name === name);
      if (entry)
        return [
          parseWithSchema(schema, entry[kind] ?? {}, `The ${kind} "${name}" in ${file.path}`),
          dirname(file.path),
        ];
    }
    if (kind === 'context') throw new InputError(`There is no context "${name}". ${formatContextList(files)}`);
    throw new InputError(`The context "${context}" names the ${kind} "${name}", which no kubeconfig defines.`);
  }
  const [names] = findEntry('context', context, contextEntry);
  const [cluster, clusterDirectory] = findEntry('cluster', names.cluster, clusterEntry);
  const [user, userDirectory]: [ResolvedContext['user'], string] = names.user
    ? findEntry('user', names.user, userEntry)
    : [{}, ''];
  cluster['certificate-authority'] &&= resolve(clusterDirectory, cluster['certificate-authority']);
  for (const key of ['tokenFile', 'client-certificate', 'client-key'] as const) {
    user[key] &&= resolve(userDirectory, user[key]);
  }
  // A bare name is looked up on PATH.
  if (user.exec && basename(user.exec.command) !== user.exec.command) {
    user.exec.command = resolve(userDirectory, user.exec.command);
  }
  return { context, cluster, user };
}

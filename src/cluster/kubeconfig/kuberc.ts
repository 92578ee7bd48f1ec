import { readFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { basename, join, normalize } from 'node:path';
import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
import { parseAllDocuments } from 'yaml';
import { z } from 'zod';
import { getErrorMessage, InputError } from '../../model/errors.ts';
import { findOnPath } from '../../process/paths.ts';
import { type ExecEntry, optional } from './entries.ts';
import { parseWithSchema } from './select.ts';

const preferenceHeader = z.object({
  apiVersion: z.enum(['v1', 'v1beta1', 'v1alpha1'].map((version) => `kubectl.config.k8s.io/${version}`)),
  kind: z.literal('Preference'),
});

// `name` is the deprecated spelling of `command`.
const allowlistEntry = z
  .object({ command: optional(z.string()), name: optional(z.string()) })
  .refine(({ command, name }) => !command || !name || command === name, 'command and name must not differ')
  .transform(({ command, name }) => command ?? name ?? '')
  .refine((command) => command === normalize(command), 'command must be a program name or a normalized path');

const pluginPolicy = z
  .object({
    credentialPluginPolicy: optional(z.enum(['AllowAll', 'DenyAll', 'Allowlist'])),
    credentialPluginAllowlist: optional(z.array(allowlistEntry).min(1)),
  })
  .refine(
    (policy) => (policy.credentialPluginPolicy === 'Allowlist') === (policy.credentialPluginAllowlist !== undefined),
    'credentialPluginAllowlist is required if credentialPluginPolicy is Allowlist, and forbidden otherwise',
  );

type PluginPolicy = z.output<typeof pluginPolicy>;

/**
 * Applies the credential plugin policy of kubectl's kuberc file, and returns the command to spawn. Under an allowlist
 * that is the resolved path, because a PATH in the kubeconfig's `env` could otherwise select another program.
 */
export async function authorizePlugin({ command, installHint = '' }: ExecEntry): Promise<string> {
  const { KUBERC, KUBECTL_KUBERC } = process.env;
  if (KUBERC === 'off' || KUBECTL_KUBERC?.toLowerCase() === 'false') return command;
  const path = KUBERC || join(homedir(), '.kube', 'kuberc');
  const { credentialPluginPolicy, credentialPluginAllowlist } = await readPolicy(path, Boolean(KUBERC));
  const subject = `The kubeconfig's credential plugin "${command}"`;
  if (credentialPluginPolicy === 'DenyAll') {
    throw new InputError(`${subject} is not allowed: ${path} sets credentialPluginPolicy to DenyAll.`);
  }
  if (!credentialPluginAllowlist) return command;
  const resolvedPath = resolveCommand(command);
  if (!resolvedPath) throw new InputError(`${subject} is not on PATH. ${installHint}`.trim());
  if (credentialPluginAllowlist.some((entry) => resolveCommand(entry) === resolvedPath)) return resolvedPath;
  throw new InputError(`${subject} is not allowed: credentialPluginAllowlist in ${path} omits ${resolvedPath}.`);
}

/** As in kubectl, symbolic links are not followed. */
function resolveCommand(command: string): string | undefined {
  return basename(command) === command ? findOnPath(command) : command;
}

/** kubectl warns and continues if the default file is invalid. This throws, so that a typo cannot lift the policy. */
async function readPolicy(path: string, isRequired: boolean): Promise<PluginPolicy> {
  let documents: unknown[];
  try {
    documents = parseDocuments(legacyHookDecode(await readFile(path)));
  } catch (error) {
    if (!isRequired && (error as NodeJS.ErrnoException).code === 'ENOENT') return {};
    throw new InputError(`Cannot read the kuberc ${path}: ${getErrorMessage(error)}`);
  }
  if (documents.length === 0) return {};
  // A file may hold one document for each kubectl version. The first that is supported applies.
  const preference = documents.find((document) => preferenceHeader.safeParse(document).success);
  if (!preference) throw new InputError(`The kuberc ${path} has no Preference document with a supported apiVersion.`);
  return parseWithSchema(pluginPolicy, preference, `The kuberc ${path}`);
}

function parseDocuments(text: string): unknown[] {
  return parseAllDocuments(text, { merge: true, uniqueKeys: false }).flatMap((document) => {
    const [error] = document.errors;
    if (error) throw new Error(`invalid YAML at line ${error.linePos?.[0].line}.`);
    return document.toJS() ?? [];
  });
}

import { z } from 'zod';

// Tools that write kubeconfigs leave null or '' in the fields that they do not set.
export const optional = <T extends z.ZodType>(schema: T) =>
  z.preprocess((value) => (value === null || value === '' ? undefined : value), schema.optional());
const optionalString = optional(z.string());

export const clusterEntry = z.object({
  server: z.string().min(1),
  'certificate-authority': optionalString,
  'certificate-authority-data': optionalString,
  'insecure-skip-tls-verify': optional(z.boolean()),
  'tls-server-name': optionalString,
  'proxy-url': optionalString,
  extensions: optional(z.array(z.object({ name: z.string(), extension: z.unknown() }))),
});

const execEntry = z.object({
  apiVersion: z.string(),
  command: z.string().min(1),
  args: optional(z.array(z.coerce.string())),
  env: optional(z.array(z.object({ name: z.string(), value: z.coerce.string() }))),
  installHint: optionalString,
  interactiveMode: optionalString,
  provideClusterInfo: optional(z.boolean()),
});

export const userEntry = z.object({
  token: optionalString,
  tokenFile: optionalString,
  username: optionalString,
  password: optionalString,
  'client-certificate': optionalString,
  'client-certificate-data': optionalString,
  'client-key': optionalString,
  'client-key-data': optionalString,
  as: optionalString,
  'as-uid': optionalString,
  'as-groups': optional(z.array(z.string())),
  'as-user-extra': optional(z.record(z.string(), z.array(z.string()))),
  exec: optional(execEntry),
  'auth-provider': optional(z.looseObject({ name: z.string() })),
});

export const contextEntry = z.object({ cluster: z.string(), user: optionalString });

// Only the selected entries are validated fully, so that an invalid unused entry is ignored.
const namedEntries = optional(z.array(z.looseObject({ name: z.coerce.string() })));

export const kubeconfigFile = z.object({
  'current-context': optionalString,
  clusters: namedEntries,
  users: namedEntries,
  contexts: namedEntries,
});

export type ClusterEntry = z.output<typeof clusterEntry>;
export type UserEntry = z.output<typeof userEntry>;
export type ExecEntry = z.output<typeof execEntry>;

/** One context, with its paths made absolute. */
export interface ResolvedContext {
  context: string;
  cluster: ClusterEntry;
  user: UserEntry;
}

/** The client's credentials for the API server. */
export interface Identity {
  authorization?: string;
  cert?: string;
  key?: string;
  /** When to renew, and when the credentials expire. If absent, they are renewed only after a 401. */
  renewAt?: number;
  expiresAt?: number;
}

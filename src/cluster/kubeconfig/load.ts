import type { Agent } from 'node:http';
import { InputError } from '../../model/errors.ts';
import type { Connection, ConnectOptions, Credentials } from '../connection.ts';
import { createAgent } from './agent.ts';
import type { Identity, ResolvedContext } from './entries.ts';
import { fetchIdentity, getImpersonationHeaders } from './identity.ts';
import { selectContext } from './select.ts';

// Rate-limits early renewal if a plugin fails or returns the token that is about to expire.
const MIN_RENEWAL_INTERVAL_MS = 10_000;

/** Reads the kubeconfig as kubectl does. Nothing is sent and no plugin runs until the first `credentials`. */
export async function loadConnection(options: ConnectOptions, serviceAccountDirectory?: string): Promise<Connection> {
  return new KubeconfigConnection(await selectContext(options, serviceAccountDirectory));
}

function parseServerUrl({ context, cluster }: ResolvedContext): URL {
  const address = cluster.server.includes('://') ? cluster.server : `https://${cluster.server}`;
  if (/^https?:/i.test(address) && URL.canParse(address)) return new URL(address);
  throw new InputError(`The server of the context "${context}" is not an http or https URL.`);
}

class KubeconfigConnection implements Connection {
  readonly context: string;
  readonly server: string;
  private readonly url: URL;
  private readonly closeController = new AbortController();
  private readonly agents: Agent[] = [];
  private current?: { identity: Identity; credentials: Credentials };
  private renewal?: Promise<Credentials>;
  private renewedAt = 0;
  private isRejected = false;
  private readonly resolvedContext: ResolvedContext;

  constructor(resolvedContext: ResolvedContext) {
    this.resolvedContext = resolvedContext;
    this.context = resolvedContext.context;
    this.url = parseServerUrl(resolvedContext);
    this.server = this.url.origin + this.url.pathname.replace(/\/$/, '');
  }

  async credentials(): Promise<Credentials> {
    const now = Date.now();
    if (!this.current || this.isRejected || now >= (this.current.identity.expiresAt ?? Infinity)) return this.renew();
    // Early renewal runs in the background, so that a slow plugin cannot delay a Lease renewal.
    const { renewAt = Infinity } = this.current.identity;
    if (now >= Math.max(renewAt, this.renewedAt + MIN_RENEWAL_INTERVAL_MS)) this.renew().catch(() => {});
    return this.current.credentials;
  }

  expire(): void {
    this.isRejected = true;
  }

  close(): void {
    this.closeController.abort();
    for (const agent of this.agents) agent.destroy();
  }

  private renew(): Promise<Credentials> {
    this.renewal ??= this.fetchCredentials().finally(() => {
      this.renewal = undefined;
      this.renewedAt = Date.now();
    });
    return this.renewal;
  }

  private async fetchCredentials(): Promise<Credentials> {
    // As in kubectl, credentials are never sent over plain HTTP.
    const isHttps = this.url.protocol === 'https:';
    const identity = isHttps ? await fetchIdentity(this.resolvedContext, this.closeController.signal) : {};
    const { authorization, cert }: Identity = identity;
    let agent = this.current?.credentials.agent;
    // A new certificate needs a new agent. The old agent is kept for its open watches.
    if (!agent || cert !== this.current?.identity.cert) {
      agent = await createAgent(this.url, this.resolvedContext.cluster, identity);
      this.agents.push(agent);
    }
    const headers = { ...getImpersonationHeaders(this.resolvedContext.user), ...(authorization && { authorization }) };
    this.current = { identity, credentials: { agent, headers } };
    this.isRejected = false;
    return this.current.credentials;
  }
}

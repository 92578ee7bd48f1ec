import type { IncomingMessage } from 'node:http';
import { Agent, request } from 'node:https';
import { text } from 'node:stream/consumers';
import { getCollectionPath, getObjectPath, KINDS, type Kind, type Manifest } from './kinds.ts';

export class ApiError extends Error {
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

export const METADATA_ONLY_HEADERS = { accept: 'application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1' };
export const STRATEGIC_MERGE_HEADERS = { 'content-type': 'application/strategic-merge-patch+json' };

/** Returns an error handler that rethrows unless the error's HTTP status is in `statuses`. */
export function ignoreStatuses(...statuses: number[]): (error: unknown) => undefined {
  return (error) => {
    if (!(error instanceof ApiError && statuses.includes(error.status))) throw error;
    return undefined;
  };
}

/** The sandbox's own Kubernetes client. Names are `namespace/name`, or bare for `default` and cluster-wide kinds. */
export class Client {
  private readonly agent: Agent;
  readonly server: string;
  private readonly token: string;

  constructor(server: string, ca: string, token: string) {
    this.server = server;
    this.token = token;
    this.agent = new Agent({ ca, keepAlive: true, maxSockets: 48 });
  }

  open(method: string, path: string, body?: unknown, headers: object = {}): Promise<IncomingMessage> {
    const payload = body === undefined ? '' : JSON.stringify(body);
    const allHeaders = {
      authorization: `Bearer ${this.token}`,
      'content-type': method === 'PATCH' ? 'application/merge-patch+json' : 'application/json',
      'content-length': Buffer.byteLength(payload),
      'user-agent': 'sandbox',
      ...headers,
    };
    return new Promise((resolve, reject) => {
      request(this.server + path, { method, headers: allHeaders, agent: this.agent }, resolve)
        .on('error', reject)
        .end(payload);
    });
  }

  async request(method: string, path: string, body?: unknown, headers?: object): Promise<Manifest> {
    const response = await this.open(method, path, body, headers);
    const content = await text(response);
    const parsed = response.headers['content-type']?.includes('json') ? JSON.parse(content) : { message: content };
    const status = response.statusCode ?? 0;
    if (status >= 300) throw new ApiError(status, `${method} ${path}: ${status} ${parsed.message}`);
    return parsed;
  }

  get(kind: Kind, name: string): Promise<Manifest> {
    return this.request('GET', getObjectPath(kind, name));
  }

  /** Like `get`, but resolves with undefined on 404. */
  find(kind: Kind, name: string): Promise<Manifest | undefined> {
    return this.get(kind, name).catch(ignoreStatuses(404));
  }

  /** Lists across all namespaces. */
  async list(kind: Kind, query: { labelSelector?: string; fieldSelector?: string } = {}): Promise<Manifest[]> {
    return (await this.request('GET', `${getCollectionPath(kind)}?${new URLSearchParams(query)}`)).items;
  }

  create(object: Manifest): Promise<Manifest> {
    const path = getCollectionPath(object.kind, object.metadata.namespace ?? 'default', object.apiVersion);
    return this.request('POST', path, { apiVersion: KINDS[object.kind as Kind]?.apiVersion, ...object });
  }

  /** Applies a JSON merge patch. */
  patch(kind: Kind, name: string, patch: Manifest): Promise<Manifest> {
    return this.request('PATCH', getObjectPath(kind, name), patch);
  }

  async delete(kind: Kind, name: string, options: Manifest = {}): Promise<void> {
    await this.request('DELETE', getObjectPath(kind, name), { propagationPolicy: 'Background', ...options }).catch(
      ignoreStatuses(404),
    );
  }

  close(): void {
    this.agent.destroy();
  }
}

import { randomUUID } from 'node:crypto';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { Agent, createServer, request } from 'node:https';
import { pipeline } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import type { ControlPlane } from './control-plane.ts';
import type { Manifest } from './kinds.ts';
import { type Listener, listen } from './listen.ts';
import type { Sandbox } from './sandbox.ts';
import { type Fault, type Hook, sendReply } from './webhook-provider-server.ts';

export interface ApiCall {
  method: string;
  /** Without the query. */
  path: string;
  query: URLSearchParams;
  /** Such as `pods` or `pods/eviction`. Empty for discovery. */
  resource: string;
  name?: string;
  watch: boolean;
  /** False for a read, a dry run or an access review. */
  write: boolean;
  body?: Manifest;
  /** The API server's HTTP status, once it has responded. */
  status?: number;
}

interface Watch {
  call: ApiCall;
  reply: IncomingMessage;
  response: ServerResponse;
}

const RESOURCE_PATH_PATTERN = /^\/(?:api|apis\/[^/]+)\/[^/]+\/(?:namespaces\/[^/]+\/)?([^/]+)(?:\/([^/]+))?(\/[^/]+)?$/;

const createFailureStatus = (code: number, reason: string, message: string): Manifest => ({
  kind: 'Status',
  apiVersion: 'v1',
  status: 'Failure',
  code,
  reason,
  message,
});

/** The response of API Priority and Fairness to a throttled request. */
export const THROTTLED: Fault = {
  status: 429,
  body: 'Too many requests, please try again later.\n',
  headers: { 'retry-after': '1' },
};

/** Starts a proxy that stops with `sandbox`. `upstreamToken` defaults to the admin's token. */
export async function startApiProxy(sandbox: Sandbox, upstreamToken?: string): Promise<ApiProxy> {
  const proxy = new ApiProxy(sandbox.controlPlane, upstreamToken ?? sandbox.controlPlane.tokens.admin);
  sandbox.onStop(() => proxy.stop());
  await proxy.start();
  return proxy;
}

/** A reverse proxy for the API server that records one client's requests and injects faults. */
export class ApiProxy {
  server = '';
  /** The path of a kubeconfig whose server is this proxy. */
  kubeconfig = '';
  /** The only bearer token that the proxy accepts. Assign another to expire it. */
  token: string = randomUUID();
  readonly calls: ApiCall[] = [];
  /** Awaited before a request is forwarded. If it returns a fault, the request is not forwarded. */
  before?: Hook<ApiCall>;
  /** Awaited before the API server's response is relayed. A returned fault replaces the response. */
  after?: Hook<ApiCall>;
  private readonly watches = new Set<Watch>();
  private readonly agent: Agent;
  private listener?: Listener;
  private readonly controlPlane: ControlPlane;
  private readonly upstreamToken: string;

  constructor(controlPlane: ControlPlane, upstreamToken: string) {
    this.controlPlane = controlPlane;
    this.upstreamToken = upstreamToken;
    this.agent = new Agent({ ca: controlPlane.tls.cert, keepAlive: true });
  }

  async start(): Promise<void> {
    const server = createServer(this.controlPlane.tls, (incoming, response) => {
      this.forwardRequest(incoming, response).catch(() => response.destroy());
    });
    this.listener = await listen(server);
    this.server = `https://127.0.0.1:${this.listener.port}`;
    this.kubeconfig = this.controlPlane.writeKubeconfig({ server: this.server, token: this.token });
  }

  /** Stops relaying events on the open watches of `resource` (default: all). Returns their count. */
  stallWatches(resource?: string): number {
    return this.detachWatches(resource).length;
  }

  /** Ends the open watches of `resource` (default: all) with 410, which forces a relist. Returns their count. */
  expireWatches(resource?: string): number {
    const event = { type: 'ERROR', object: createFailureStatus(410, 'Expired', 'too old resource version') };
    return this.detachWatches(resource).map(({ response }) => response.end(`${JSON.stringify(event)}\n`)).length;
  }

  async stop(): Promise<void> {
    await this.listener?.close();
    this.agent.destroy();
  }

  private detachWatches(resource?: string): Watch[] {
    const detached = [...this.watches].filter(({ call }) => !resource || call.resource === resource);
    for (const watch of detached) {
      this.watches.delete(watch);
      watch.reply.destroy();
    }
    return detached;
  }

  private async forwardRequest(incoming: IncomingMessage, response: ServerResponse): Promise<void> {
    const payload = await buffer(incoming);
    const call = parseCall(incoming, payload);
    this.calls.push(call);
    if (incoming.headers.authorization !== `Bearer ${this.token}`) {
      return sendReply(response, { status: 401, body: createFailureStatus(401, 'Unauthorized', 'Unauthorized') });
    }
    const requestFault = await this.before?.(call);
    if (requestFault) return sendReply(response, requestFault);
    // The hook may have killed the client, which cancels the request.
    if (response.destroyed) return;
    const reply = await new Promise<IncomingMessage>((resolve, reject) => {
      const headers = { ...incoming.headers, authorization: `Bearer ${this.upstreamToken}` };
      request(
        this.controlPlane.server,
        { path: incoming.url, method: call.method, headers, agent: this.agent },
        resolve,
      )
        .on('error', reject)
        .end(payload);
    });
    call.status = reply.statusCode;
    const fault = await this.after?.(call);
    if (fault || response.destroyed) {
      reply.destroy();
      return sendReply(response, fault || 'drop');
    }
    response.writeHead(reply.statusCode ?? 502, reply.headers);
    if (call.watch) await this.relayWatch({ call, reply, response });
    else pipeline(reply, response, () => {});
  }

  /** Relays complete lines only, so that `expireWatches` can append an event at any time. */
  private async relayWatch(watch: Watch): Promise<void> {
    const { reply, response } = watch;
    this.watches.add(watch);
    response.once('close', () => reply.destroy()).flushHeaders();
    let partialLine = '';
    try {
      for await (const chunk of reply.setEncoding('utf8')) {
        partialLine += chunk;
        const end = partialLine.lastIndexOf('\n') + 1;
        if (this.watches.has(watch)) response.write(partialLine.slice(0, end));
        partialLine = partialLine.slice(end);
      }
      if (this.watches.delete(watch)) response.end(partialLine);
    } catch {
      if (this.watches.delete(watch)) response.destroy();
    }
  }
}

function parseCall({ method = 'GET', url = '', headers }: IncomingMessage, payload: Buffer): ApiCall {
  const { pathname: path, searchParams: query } = new URL(url, 'https://127.0.0.1');
  const [, plural = '', name, subresource = ''] = RESOURCE_PATH_PATTERN.exec(path) ?? [];
  const body = payload.length > 0 && headers['content-type']?.includes('json') ? JSON.parse(`${payload}`) : undefined;
  const isReadOnly =
    method === 'GET' || query.has('dryRun') || body?.deleteOptions?.dryRun || plural.endsWith('reviews');
  const watch = ['1', 'true'].includes(query.get('watch') ?? '');
  return { method, path, query, resource: plural + subresource, name, watch, write: !isReadOnly, body };
}

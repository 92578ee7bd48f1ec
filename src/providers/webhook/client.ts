import prettyMs from 'pretty-ms';
import { getErrorMessage, InputError } from '../../model/errors.ts';
import { CloudError } from '../shared/cloud-error.ts';
import type { WebhookConfig } from './config.ts';
import { MAX_RESPONSE_BYTES } from './response.ts';

const MAX_QUOTED_LENGTH = 500;
const MIN_SECRET_LENGTH = 6;

function readToken(variable: string): string {
  const token = process.env[variable]?.trim();
  if (token && /^[\x20-\x7e]+$/.test(token)) return token;
  const problem = token ? 'contains characters that are invalid in a bearer token' : 'is not set';
  throw new InputError(`The environment variable named by provider.tokenFrom ${problem}.`, 'provider.tokenFrom');
}

async function readBody(response: Response): Promise<string> {
  const chunks: Uint8Array[] = [];
  let byteCount = 0;
  for await (const chunk of response.body ?? []) {
    byteCount += chunk.length;
    if (byteCount > MAX_RESPONSE_BYTES)
      throw new Error(`the response is larger than ${MAX_RESPONSE_BYTES / 2 ** 20} MiB`);
    chunks.push(chunk);
  }
  return new TextDecoder().decode(Buffer.concat(chunks));
}

export class WebhookClient {
  private readonly base: URL;
  private readonly token?: string;
  private readonly config: WebhookConfig;
  private readonly signal: AbortSignal;

  constructor(config: WebhookConfig, signal: AbortSignal) {
    this.config = config;
    this.signal = signal;
    this.base = new URL(config.url);
    this.token = config.tokenFrom === undefined ? undefined : readToken(config.tokenFrom);
  }

  /** Removes the token and query values from `text`, because servers may echo the request. */
  redact(text: string): string {
    const { search, searchParams } = this.base;
    const query = [search, ...searchParams.values(), ...search.split(/[?&][^=&]*=?/)];
    const secrets = [this.token ?? '', ...query.filter((value) => value.length >= MIN_SECRET_LENGTH)].filter(Boolean);
    return secrets.reduce((redacted, secret) => redacted.replaceAll(secret, '[hidden]'), text);
  }

  async sendRequest<T>(method: string, path: string, parse: (text: string) => T, body?: object): Promise<T> {
    const url = new URL(this.base);
    url.pathname = url.pathname.replace(/\/+$/, '') + path;
    this.signal.throwIfAborted();
    // `AbortSignal.any` would retain a reference to every request on the long-lived signal.
    const controller = new AbortController();
    const abortRequest = (): void => controller.abort(this.signal.reason);
    const { timeout } = this.config;
    const timer = setTimeout(() => controller.abort(new Error(`timed out after ${prettyMs(timeout)}`)), timeout);
    this.signal.addEventListener('abort', abortRequest);
    try {
      const response = await fetch(url, {
        method,
        redirect: 'manual',
        signal: controller.signal,
        body: body && JSON.stringify(body),
        headers: {
          accept: 'application/json',
          'user-agent': 'noderoll',
          ...(body && { 'content-type': 'application/json' }),
          ...(this.token && { authorization: `Bearer ${this.token}` }),
        },
      });
      const { ok, status } = response;
      const text = await readBody(response);
      if (ok) return parse(text);
      const detail = status < 400 ? 'redirects are not followed' : this.redact(text).trim().slice(0, MAX_QUOTED_LENGTH);
      throw new CloudError(`HTTP ${status}${detail && `: ${detail}`}`, status);
    } catch (error) {
      const cause = error instanceof TypeError && (error.cause as NodeJS.ErrnoException | undefined);
      const reason = this.redact(cause ? cause.message || `${cause.code}` : getErrorMessage(error));
      const status = error instanceof CloudError ? error.status : undefined;
      throw new CloudError(`${method} ${url.origin}${url.pathname} failed: ${reason}`, status);
    } finally {
      clearTimeout(timer);
      this.signal.removeEventListener('abort', abortRequest);
    }
  }
}

/** A cluster, Redis or an OIDC issuer is unreachable. The request may be retried. */
export class UnavailableError extends Error {
  override name = 'UnavailableError';
}

/** An authentication, authorization or rate limit failure. */
export class HttpError extends Error {
  override name = 'HttpError';
  readonly statusCode: 401 | 403 | 429;
  readonly retryAfterSeconds?: number;

  constructor(statusCode: 401 | 403 | 429, message: string, retryAfterSeconds?: number) {
    super(message);
    this.statusCode = statusCode;
    this.retryAfterSeconds = retryAfterSeconds;
  }
}

import { InputError } from '../../model/errors.ts';

/** A failed cloud request, reduced to `message` and `status`. SDK errors include the request and its access token. */
export class CloudError extends Error {
  override name = 'CloudError';
  readonly status?: number;

  /** @param status The HTTP status. Undefined if no response was received. */
  constructor(message: string, status?: number) {
    super(message);
    this.status = status;
  }
}

export function hasCloudStatus(error: unknown, ...statuses: number[]): error is CloudError {
  return error instanceof CloudError && statuses.includes(error.status ?? 0);
}

/** Whether `error` shows that the cloud rejected the request, which therefore had no effect. */
export function isRejectedRequest(error: unknown): boolean {
  return hasCloudStatus(error, 400, 401, 403, 404, 409, 412, 429);
}

export function ignoreNotFound<T>(call: Promise<T>): Promise<T | undefined> {
  return call.catch((error) => (hasCloudStatus(error, 404) ? undefined : Promise.reject(error)));
}

/** Converts status 401, 403 and 404 (missing permissions or an unknown name) to `InputError`. */
export function mapInputErrors<T>(call: Promise<T>): Promise<T> {
  return call.catch((error) =>
    Promise.reject(hasCloudStatus(error, 401, 403, 404) ? new InputError(error.message, 'provider') : error),
  );
}

import { STATUS_CODES } from 'node:http';
import type { V1Status } from '@kubernetes/client-node';

/** An error response from the API server. */
export class ApiError extends Error {
  override name = 'ApiError';
  /** Absent if the response body is plain text, as it is for a throttled request. */
  readonly details?: V1Status;
  readonly status: number;
  readonly retryAfterSeconds?: number;

  constructor(status: number, body: string, retryAfterSeconds?: number) {
    const details = parseStatus(body);
    super(details?.message ?? (body.trim().slice(0, 1000) || `${status} ${STATUS_CODES[status]}`));
    this.status = status;
    this.retryAfterSeconds = retryAfterSeconds;
    this.details = details;
  }
}

function parseStatus(body: string): V1Status | undefined {
  try {
    return JSON.parse(body) ?? undefined;
  } catch {
    return undefined;
  }
}

export function hasStatus(error: unknown, ...statuses: number[]): error is ApiError {
  return error instanceof ApiError && statuses.includes(error.status);
}

/** A webhook or a policy chooses its own status code, so only the message identifies its denial. */
export function isAdmissionDenial(error: unknown): error is ApiError {
  return (
    error instanceof ApiError &&
    /admission webhook "[^"]*" denied the request|ValidatingAdmissionPolicy '[^']*'(?: with binding '[^']*')? denied request/.test(
      error.message,
    )
  );
}

/** Admission control or RBAC rejected the request. */
export function isDenial(error: unknown): error is ApiError {
  return isAdmissionDenial(error) || hasStatus(error, 403);
}

/** Whether the request may have taken effect despite `error`. */
export function isInconclusive(error: unknown): boolean {
  return !(error instanceof ApiError) || error.status >= 500;
}

/** Resolves to undefined on a 404. */
export function ignoreNotFound<T>(request: Promise<T>): Promise<T | undefined> {
  return request.catch((error) => (hasStatus(error, 404) ? undefined : Promise.reject(error)));
}

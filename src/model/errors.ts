/** The file, flags, permissions or cluster are invalid, and nothing was modified. The command line exits 2. */
export class InputError extends Error {
  override name = 'InputError';
  readonly field?: string;

  /** @param field The invalid setting, as a dotted path. */
  constructor(message: string, field?: string) {
    super(message);
    this.field = field;
  }
}

export class NotFoundError extends InputError {
  override name = 'NotFoundError';
}

/** The request is well formed, but conflicts with the rollout's state or content. */
export class ConflictError extends InputError {
  override name = 'ConflictError';
}

export function getErrorMessage(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** A provider call failed. `message` is that of `cause`, unchanged. */
export class ProviderError extends Error {
  override name = 'ProviderError';
  readonly providerType: string;
  readonly operation: string;

  constructor(providerType: string, operation: string, cause: unknown) {
    super(getErrorMessage(cause), { cause });
    this.providerType = providerType;
    this.operation = operation;
  }
}

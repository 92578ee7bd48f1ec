import type { Condition } from '../../machines/blocker.ts';
import type { RolloutStore } from '../engine/store.ts';
import { definePrivateCache } from '../engine/store.ts';
import { isDenial } from '../model/api-error.ts';
import { getErrorMessage, ProviderError } from '../model/errors.ts';
import { createUnreachableCondition } from '../model/view.ts';

export function createProviderCondition(
  providerType: string,
  action: string,
  error: unknown,
  fields?: Partial<Condition>,
): Condition {
  return {
    reason: 'provider-error',
    message: `The ${providerType} provider failed to ${action}.`,
    fix: "Check the provider's address, credentials and permissions. The call is retried.",
    serverMessage: getErrorMessage(error),
    ...fields,
  };
}

/** Converts any error that a reconciler throws into a condition that names the system that failed. */
export function classifyError(error: unknown): Condition {
  if (error instanceof ProviderError)
    return createProviderCondition(error.providerType, `complete the call "${error.operation}"`, error);
  if (!isDenial(error)) return createUnreachableCondition(getErrorMessage(error));
  return {
    reason: 'write-denied',
    message: 'The API server denied a request, by admission control or RBAC.',
    fix: "Allow the request for this user, in the policy or the role that the server's message names.",
    serverMessage: error.message,
  };
}

const getWarningKeys = definePrivateCache(() => new Set<string>());

/** Reports a failure that the rollout does not wait for, once for each `key`. */
export function warnOnce(store: RolloutStore, key: string, condition: Condition, isLasting = false): void {
  if (getWarningKeys(store).has(key)) return;
  getWarningKeys(store).add(key);
  store.dispatch({ type: 'warning-raised', condition, isLasting });
}

import type { Machine } from '../../model/provider.ts';
import type { ProviderContext } from '../provider.ts';

/**
 * Returns a predicate that is true if the machine's node was uncordoned after this call. A termination can be queued
 * behind a busy pool, and pods may be scheduled on the node in that time.
 */
export function createUncordonDetector({ getAllNodes }: ProviderContext, { providerID }: Machine): () => boolean {
  const normalizedProviderId = providerID?.toLowerCase() ?? '';
  const isCordoned = (): boolean | undefined =>
    getAllNodes().find((node) => node.providerID?.toLowerCase() === normalizedProviderId)?.unschedulable;
  const wasCordoned = isCordoned();
  return () => wasCordoned === true && isCordoned() === false;
}

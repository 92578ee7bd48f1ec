import type { compute_v1 } from '@googleapis/compute';

export type PreservedState = compute_v1.Schema$PreservedState;
export type PreservedStateField = keyof PreservedState;

/** The fields whose resources Compute Engine may delete together with the instance. */
export const RESOURCE_FIELDS: PreservedStateField[] = ['disks', 'internalIPs', 'externalIPs'];

export interface InstanceState {
  id: string;
  preservedStates: (PreservedState | undefined)[];
}

/** Returns an error message for the first of `instances` that preserves any of `fields`. */
export function getPreservedStateError(
  instances: readonly InstanceState[],
  fields: readonly PreservedStateField[],
): string | undefined {
  for (const { id, preservedStates } of instances) {
    const field = fields.find((name) => preservedStates.some((state) => Object.keys(state?.[name] ?? {}).length > 0));
    if (!field) continue;
    return (
      `Instance ${id} is stateful: it has preservedState.${field}, which a replacement would not inherit and ` +
      'deleting the instance may destroy. Upgrade it in place with provider.type: command.'
    );
  }
  return undefined;
}

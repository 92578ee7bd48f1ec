import type { V1ObjectMeta } from '@kubernetes/client-node';

export type Labels = Readonly<Record<string, string>>;

export interface Owner {
  apiVersion: string;
  kind: string;
  name: string;
  uid: string;
}

/** The metadata of every cached object. Times are epoch milliseconds. */
export interface ClusterObject {
  uid: string;
  name: string;
  /** Empty for a cluster-scoped object. */
  namespace: string;
  resourceVersion: string;
  createdAt: number;
  /** For a pod, the end of its grace period. */
  deletedAt?: number;
}

export const NO_LABELS: Labels = Object.freeze({});

/** Accepts strings, which the JSON has where the client's types declare `Date`. */
export function parseTime(value: Date | string | undefined | null): number | undefined {
  return value ? new Date(value).getTime() : undefined;
}

/** `fields` is spread last. Otherwise V8 creates a hidden class for each object, which slows property reads. */
export function addMetadata<T extends object>(meta: V1ObjectMeta = {}, fields: T): ClusterObject & T {
  return {
    uid: meta.uid ?? '',
    name: meta.name ?? '',
    namespace: meta.namespace ?? '',
    resourceVersion: meta.resourceVersion ?? '0',
    createdAt: parseTime(meta.creationTimestamp) ?? 0,
    deletedAt: parseTime(meta.deletionTimestamp),
    ...fields,
  };
}

export function getControllerOwner(meta: V1ObjectMeta = {}): Owner | undefined {
  const owner = meta.ownerReferences?.find((reference) => reference.controller);
  return owner && { apiVersion: owner.apiVersion, kind: owner.kind, name: owner.name, uid: owner.uid };
}

export function pickKeys(source: Labels | undefined, keys: readonly string[]): Labels {
  const presentKeys = source ? keys.filter((key) => key in source) : [];
  return presentKeys.length === 0
    ? NO_LABELS
    : Object.fromEntries(presentKeys.map((key) => [key, source?.[key] ?? '']));
}

export function getNamespacedName(object: { namespace: string; name: string }): string {
  return `${object.namespace}/${object.name}`;
}

/** The API server truncates timestamps to whole seconds. */
export const TIMESTAMP_RESOLUTION_MS = 1000;

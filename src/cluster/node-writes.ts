import { getResourcePath } from '../model/kinds.ts';
import type { Node } from '../model/node.ts';
import type { ManagedNodeField, ManagedNodeFields } from '../model/node-fields.ts';
import { createNodePatch, OPTIONAL_NODE_FIELDS } from '../model/node-fields.ts';
import { type Api, type ApiError, hasStatus, isDenial } from './api.ts';
import type { Cache } from './cache.ts';

const MAX_CONFLICT_RETRIES = 5;

/** Sends no request if `node` is deleted or already matches `fields`. */
async function sendNodePatch(
  api: Api,
  cache: Cache,
  node: Node,
  rollout: string,
  fields: ManagedNodeFields,
): Promise<void> {
  for (let attempt = 0; ; attempt++) {
    const current = cache.snapshot.nodes.get(node.uid);
    const patch = current && createNodePatch(current, rollout, fields);
    if (!patch) return;
    try {
      await cache.ingestWrite('nodes', node, api.patch(getResourcePath('nodes', node), patch));
      return;
    } catch (error) {
      if (!hasStatus(error, 404, 409) || attempt === MAX_CONFLICT_RETRIES) throw error;
      await cache.refetch('nodes', node);
    }
  }
}

/**
 * Applies `fields` in one patch or, if that is denied, individually. Returns the denials of optional fields that were
 * to be set, and throws any other denial after the remaining fields are applied.
 */
export async function patchManagedFields(
  api: Api,
  cache: Cache,
  node: Node,
  rollout: string,
  fields: ManagedNodeFields,
): Promise<Map<ManagedNodeField, ApiError>> {
  const denials = new Map<ManagedNodeField, ApiError>();
  const denial = await catchDenial(sendNodePatch(api, cache, node, rollout, fields));
  if (!denial) return denials;
  const { poolSize, ...flags } = fields;
  const names = Object.keys(flags) as ManagedNodeField[];
  for (const field of names) {
    const error =
      names.length === 1
        ? denial
        : await catchDenial(sendNodePatch(api, cache, node, rollout, { [field]: fields[field], poolSize }));
    if (error) denials.set(field, error);
  }
  for (const [field, error] of denials) if (fields[field] !== true || !OPTIONAL_NODE_FIELDS.has(field)) throw error;
  return denials;
}

function catchDenial(request: Promise<unknown>): Promise<ApiError | undefined> {
  return request.then(
    () => undefined,
    (error) => (isDenial(error) ? error : Promise.reject(error)),
  );
}

/**
 * Deletes the Node of a terminated machine, with a UID precondition. A denial is thrown while the Node
 * is still Ready, since pods could be scheduled to it, and is returned otherwise.
 */
export async function deleteNode(api: Api, cache: Cache, node: Node): Promise<ApiError | undefined> {
  const denial = await catchDenial(
    api
      .request('DELETE', getResourcePath('nodes', node), { body: { preconditions: { uid: node.uid } } })
      .catch((error) => (hasStatus(error, 404, 409) ? undefined : Promise.reject(error))),
  );
  await cache.refetch('nodes', node);
  if (denial && cache.snapshot.nodes.get(node.uid)?.ready) throw denial;
  return denial;
}

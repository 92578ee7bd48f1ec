import { type Client, ignoreStatuses, METADATA_ONLY_HEADERS } from '../../sandbox/client.ts';
import {
  getCollectionPath,
  getObjectName,
  getObjectPath,
  KINDS,
  type Kind,
  type Manifest,
} from '../../sandbox/kinds.ts';

const ALL_KINDS = Object.keys(KINDS) as Kind[];

async function listMetadata(api: Client, kind: Kind): Promise<Manifest[]> {
  return (await api.request('GET', getCollectionPath(kind), undefined, METADATA_ONLY_HEADERS)).items ?? [];
}

/** The API server creates some built-in objects after it becomes ready. */
const isBuiltIn = (kind: Kind, { metadata }: Manifest) =>
  /^(kube-apiserver-|apiserver-|extension-apiserver-|system[:-])/.test(metadata.name) ||
  (metadata.name === 'kubernetes' && kind === 'Service') ||
  (metadata.name.startsWith('kube-') && kind === 'Namespace');

/** Records the cluster's current objects, and returns a function that deletes all others. */
export async function prepareClusterReset(api: Client): Promise<() => Promise<void>> {
  const initialUids = new Set(
    (await Promise.all(ALL_KINDS.map((kind) => listMetadata(api, kind)))).flat().map((object) => object.metadata.uid),
  );
  const listAdded = async (kind: Kind) =>
    (await listMetadata(api, kind)).filter(
      (object) => !initialUids.has(object.metadata.uid) && !isBuiltIn(kind, object),
    );

  const deleteObject = async (kind: Kind, object: Manifest) => {
    const name = getObjectName(object);
    await api.delete(kind, name, { gracePeriodSeconds: 0 }).catch(ignoreStatuses(409));
    if (kind === 'Namespace') {
      // The namespace controller would take five seconds.
      const finalized = { metadata: { name }, spec: { finalizers: [] } };
      await api.request('PUT', `${getObjectPath(kind, name)}/finalize`, finalized).catch(ignoreStatuses(404, 409));
    } else if (object.metadata.finalizers && kind !== 'CustomResourceDefinition') {
      await api.patch(kind, name, { metadata: { finalizers: null } }).catch(ignoreStatuses(404));
    }
  };

  return async () => {
    for (let pass = 0; pass < 200; pass++) {
      const addedByKind = await Promise.all(ALL_KINDS.map(listAdded));
      // Events alone do not require another pass.
      if (pass > 0 && addedByKind.every((objects, index) => objects.length === 0 || ALL_KINDS[index] === 'Event'))
        return;
      for (const [index, kind] of ALL_KINDS.entries()) {
        // A deleted webhook can still be called briefly, so failed deletions are retried in the next pass.
        await Promise.allSettled(addedByKind[index]!.map((object) => deleteObject(kind, object)));
      }
    }
    const remaining = await Promise.all(
      ALL_KINDS.map(async (kind) => (await listAdded(kind)).map((object) => `${kind} ${getObjectName(object)}`)),
    );
    throw new Error(`The cluster reset could not delete ${remaining.flat().join(', ')}`);
  };
}

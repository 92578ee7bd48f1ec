import type { ClusterList, Me } from '../../src/api/schemas.ts';
import { get } from './client.ts';

export type Cluster = ClusterList['clusters'][number];

/** The signed-in user, and the clusters that they can access. */
export type Viewer = Me & ClusterList;

export async function readViewer(previous?: Viewer): Promise<Viewer> {
  const [me, clusters] = await Promise.all([previous ?? get<Me>('me'), get<ClusterList>('clusters')]);
  return { ...me, ...clusters };
}

import { InputError } from '../../model/errors.ts';
import type { Node } from '../../model/node.ts';
import { type GroupRef, InstanceGroup, parseGroupUrl } from '../google/instance-group.ts';
import { createNoInstancesError, GKE_POOL_LABEL, type GoogleSession, getInstanceRef } from '../google/session.ts';

/** Returns the managed instance group of `nodes`. Fetches the metadata of one instance per group. */
export async function findGroup(
  session: GoogleSession,
  nodes: Node[],
  requestedName: string | undefined,
): Promise<GroupRef> {
  const found: GroupRef[] = [];
  const resolvedProviderIds = new Set<string | undefined>();
  let standaloneNode: Node | undefined;
  for (const node of nodes) {
    const instance = getInstanceRef(node);
    if (!instance || resolvedProviderIds.has(node.providerID)) continue;
    const metadata = await session.getInstanceMetadata(instance);
    const creator = parseGroupUrl(metadata?.['created-by']);
    if (metadata && !creator) standaloneNode = node;
    if (!creator || found.some(({ name, location }) => name === creator.name && location === creator.location))
      continue;
    if (GKE_POOL_LABEL in node.labels || /^gk[e3]-.*-grp$/.test(creator.name)) {
      throw new InputError(
        `GKE manages ${creator.name}, the group of ${node.name}. Use the gke provider.`,
        'provider.type',
      );
    }
    // `created-by` contains the project number, whereas provider IDs contain the project ID.
    const group = { ...creator, project: instance.project };
    found.push(group);
    for (const { providerID } of await new InstanceGroup(session, group).listMachines())
      resolvedProviderIds.add(providerID);
  }
  const [group, secondMatch] = found.filter(({ name }) => requestedName === undefined || name === requestedName);
  if (group && !secondMatch) return group;
  const names = found.map(({ name, location }) => `${name} (${location})`).join(', ');
  if (secondMatch) {
    const fix = 'Narrow nodes.selector, or add one entry per group under pools.';
    throw new InputError(`The selected nodes belong to several groups: ${names}. ${fix}`, 'nodes.selector');
  }
  if (names) throw new InputError(`The selected nodes belong to ${names}, not to ${requestedName}.`, 'provider.group');
  if (standaloneNode)
    throw new InputError(`${standaloneNode.name} belongs to no managed instance group.`, 'nodes.selector');
  throw createNoInstancesError();
}

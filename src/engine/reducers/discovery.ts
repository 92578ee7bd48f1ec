import { findTargetNode, getNodePhase, isNodeFinished } from '../../model/record.ts';
import type { DiscoveredPool } from '../../model/state-events.ts';
import { skipNode } from './commands.ts';
import type { Draft, Reducers } from './draft.ts';
import { asMutable, setBlockers, update } from './draft.ts';
import { reassignLaunch, removeLaunch, signalLaunch } from './launches.ts';
import { clearDeferral, deferNode, retryNode, signalNode } from './nodes.ts';

function applyDiscovery(draft: Draft, pool: DiscoveredPool): void {
  const { record, progress } = draft;
  const { blockersByNode } = pool;
  const getDeferralKind = (name: string): string | undefined => progress.deferredNodes.get(name)?.kind;
  for (const name of [...pool.outdatedNodes, ...blockersByNode.keys()]) {
    // The name now belongs to another outdated machine, which starts a lifecycle of its own.
    if (isNodeFinished(record, name)) asMutable(progress.phases).delete(name);
    if (getDeferralKind(name) === 'foreseen' && !blockersByNode.has(name)) retryNode(draft, name);
  }
  for (const [name, conditions] of blockersByNode)
    if ((getDeferralKind(name) ?? 'foreseen') === 'foreseen') deferNode(draft, name, 'foreseen', conditions);
  for (const name of pool.upToDateNodes) {
    clearDeferral(draft, name);
    signalNode(draft, name, 'FOUND_UP_TO_DATE');
  }
  for (const { launch, surplus } of pool.obsoleteLaunches) {
    reassignLaunch(draft, launch.key);
    setBlockers(draft, launch, []);
    if (surplus) removeLaunch(draft, launch);
    else signalLaunch(launch, 'TERMINATE');
  }
}

export const DISCOVERY_REDUCERS: Reducers<'targets-discovered' | 'down-workloads-found'> = {
  'down-workloads-found': ({ record }, { uids }) =>
    update(record, { targets: { ...record.targets, downWorkloads: uids } }),
  'targets-discovered'(draft, { pools }) {
    const { record, progress, runtime } = draft;
    const earlier = record.targets;
    const nodes = pools.flatMap(({ targets }) => targets);
    update(record, { targets: { ...earlier, nodes, pools: new Map(pools.map(({ name, stored }) => [name, stored])) } });
    for (const { name } of earlier.nodes) {
      const isDropped = !findTargetNode(record, name);
      if (isDropped) asMutable(progress.deferredNodes).delete(name);
      if (isDropped || getNodePhase(record, name) === 'released') asMutable(progress.phases).delete(name);
    }
    for (const pool of pools) applyDiscovery(draft, pool);
    for (const name of progress.skippedNodes) if (findTargetNode(record, name)) skipNode(draft, name);
    update(progress, { skippedNodes: [], shouldRefreshTarget: undefined });
    update(runtime, { isDiscovered: true, discoveryCount: runtime.discoveryCount + 1, isTainted: false });
  },
};

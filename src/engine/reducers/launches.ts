import type { LaunchSignal } from '../../../machines/launch.ts';
import { advanceLaunch } from '../../../machines/launch.ts';
import { findActiveNode, findLaunch, findZoneSwap, getPoolProgress, shortenUid } from '../../model/record.ts';
import type { ActiveNode, Launch } from '../../model/state.ts';
import type { StateEventMap } from '../../model/state-events.ts';
import type { Draft, Reducers } from './draft.ts';
import { setBlockers, update, updatePool } from './draft.ts';

function addLaunch({ progress, spec, now, createId }: Draft, pool: string, fields: Partial<Launch>): Launch {
  const key = `${spec.name.slice(0, 48)}-${createId()}`.toLowerCase().replace(/[^a-z0-9-]/g, '-');
  const deadline = now + spec.timeouts.nodeReady;
  const launch: Launch = {
    key,
    pool,
    phase: 'requested',
    retention: 'active',
    requestedAt: now,
    deadline,
    blockers: [],
    ...fields,
  };
  update(progress, { launches: [...progress.launches, launch] });
  return launch;
}

export function removeLaunch(draft: Draft, launch: Launch): void {
  setBlockers(draft, launch, []);
  update(draft.progress, { launches: draft.progress.launches.filter((one) => one !== launch) });
}

export function reassignLaunch({ progress }: Draft, key: string, nextKey?: string): void {
  for (const node of progress.active)
    if (node.replacementLaunchKey === key) update(node, { replacementLaunchKey: nextKey });
}

export function signalLaunch(launch: Launch, signal: LaunchSignal): boolean {
  const next = advanceLaunch(launch, signal);
  update(launch, next);
  return next !== undefined;
}

/** A later launch for the replacement's zone goes to the node's zone instead, which restores the balance. */
export function recordZoneSwap(draft: Draft, node: ActiveNode): void {
  const swap = findZoneSwap(draft.record, node);
  if (!swap) return;
  const { launch, by, to } = swap;
  updatePool(draft, launch.pool, { zoneSwaps: [...getPoolProgress(draft.record, launch.pool).zoneSwaps, { by, to }] });
  update(launch, { replacesZone: to });
}

/** Wraps a reducer that needs an existing launch. */
function withLaunch<Event extends { key: string }>(reduce: (draft: Draft, launch: Launch, event: Event) => unknown) {
  return (draft: Draft, event: Event): boolean => {
    const launch = findLaunch(draft.record, event.key);
    return launch !== undefined && reduce(draft, launch, event) !== false;
  };
}

export const LAUNCH_REDUCERS: Reducers<Extract<keyof StateEventMap, `launch-${string}`> | 'zone-swapped'> = {
  'launch-requested'(draft, { pool, zone }) {
    const { zoneSwaps } = getPoolProgress(draft.record, pool);
    const swap = zoneSwaps.find(({ by }) => by === zone);
    updatePool(draft, pool, { zoneSwaps: zoneSwaps.filter((one) => one !== swap) });
    addLaunch(draft, pool, swap ? { zone: swap.to, replacesZone: zone } : { zone });
  },
  'launch-signalled': withLaunch((draft, launch, { signal, fields }) => {
    update(launch, fields);
    if (signal === 'VERIFY') updatePool(draft, launch.pool, { hasVerifiedMachine: true });
    return signalLaunch(launch, signal);
  }),
  'launch-updated': withLaunch((_draft, launch, { fields }) => update(launch, fields)),
  'launch-waiting': withLaunch((draft, launch, { conditions }) => setBlockers(draft, launch, conditions)),
  'launch-repeated': withLaunch((draft, launch, { lostMachines }) => {
    const { pool, zone, replacesZone } = launch;
    removeLaunch(draft, launch);
    reassignLaunch(draft, launch.key, addLaunch(draft, pool, { zone, replacesZone, lostMachines }).key);
  }),
  'launch-swapped': withLaunch((draft, launch, { nodeUid, empty: { machine, node } }) => {
    const { progress } = draft;
    removeLaunch(draft, launch);
    const replacementNodes = progress.replacementNodes.map((uid) =>
      uid === shortenUid(node.uid) ? shortenUid(nodeUid) : uid,
    );
    update(progress, { replacementNodes });
    const emptyLaunch = addLaunch(draft, launch.pool, {
      zone: machine.zone,
      machine: machine.id,
      node: node.name,
      wasListed: true,
    });
    for (const signal of ['ACCEPT', 'TERMINATE'] as const) signalLaunch(emptyLaunch, signal);
  }),
  'launch-removed': withLaunch(removeLaunch),
  'zone-swapped'(draft, { name }) {
    const node = findActiveNode(draft.record, name);
    if (node) recordZoneSwap(draft, node);
  },
};

import { isRollingBack } from '../../machines/phases.ts';
import { ConflictError } from '../model/errors.ts';
import { shortenUid } from '../model/record.ts';
import type { Snapshot } from '../model/snapshot.ts';
import type { RolloutRecord } from '../model/state.ts';

/** Releases without `launchedNodes` truncated `replacementNodes` to this length. */
const LEGACY_REPLACEMENT_NODE_LIMIT = 200;

/** The Nodes that a rollout launched, by `shortenUid`. Undefined if an older record does not identify all of them. */
export function getLaunchedNodes({ targets, progress }: RolloutRecord): readonly string[] | undefined {
  const { launchedNodes, replacementNodes } = progress;
  if (launchedNodes) return [...launchedNodes, ...replacementNodes];
  if (!isRollingBack(progress))
    return replacementNodes.length < LEGACY_REPLACEMENT_NODE_LIMIT ? replacementNodes : undefined;
  // Starting the rollback cleared `replacementNodes`, so it can resume only with the nodes that it had already selected.
  return targets.nodes.length > 0 ? [...targets.nodes.map(({ uid }) => uid), ...replacementNodes] : undefined;
}

/** As `getLaunchedNodes`, but throws `ConflictError` if they are unknown. */
export function requireLaunchedNodes(record: RolloutRecord): readonly string[] {
  const nodeUids = getLaunchedNodes(record);
  if (nodeUids) return nodeUids;
  throw new ConflictError(
    `The rollout ${record.name} cannot be rolled back: an older noderoll wrote its record, which does not list every ` +
      'machine that it launched. Point the pool at the earlier version, and run a new rollout.',
  );
}

/** Adds the Nodes of `replacementNodes` and `launches`, which hold only recent entries, to those of `launchedNodes`. */
export function collectLaunchedNodes(record: RolloutRecord, snapshot: Snapshot): string[] | undefined {
  const nodeUids = getLaunchedNodes(record);
  const joined = record.progress.launches.flatMap(({ node = '' }) => snapshot.nodes.getByName(node) ?? []);
  return nodeUids && [...new Set([...nodeUids, ...joined.map(({ uid }) => shortenUid(uid))])];
}

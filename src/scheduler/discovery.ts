import type { Condition } from '../../machines/blocker.ts';
import { isLaunchFailed } from '../../machines/launch.ts';
import { isRollingBack } from '../../machines/phases.ts';
import { getMachineNodes, type MachineIndex } from '../model/machine-index.ts';
import type { Node } from '../model/node.ts';
import { isNodeFinished, shortenUid } from '../model/record.ts';
import { getReplacementMode } from '../model/replacement-mode.ts';
import type { PoolSpec } from '../model/spec.ts';
import type { Launch, RolloutRecord, TargetNode, Timings } from '../model/state.ts';
import type { SafetyContext } from '../safety/context.ts';
import { getPodsToEvict } from '../safety/pod-filters.ts';
import { predictDrain } from './drain-prediction.ts';
import { resolveLimits } from './limits.ts';
import {
  classifyNodes,
  createTargetNode,
  createUnknownMachineCondition,
  type NodeClassification,
} from './node-classification.ts';
import { type Candidate, sortCandidates } from './order.ts';

export interface ListedPool {
  spec: PoolSpec;
  machines: MachineIndex;
  timings: Timings;
  safety: SafetyContext;
}

/** The current state of one pool, compared with the record. */
export interface PoolDiscovery extends ListedPool {
  classification: NodeClassification;
  size: number;
  /** All targets of the pool: the finished and active ones, then the remaining ones in order. */
  targets: TargetNode[];
  candidates: Candidate[];
  blockersByNode: Map<string, Condition[]>;
  /** Failed or outdated launches. One whose node has pods is a target with `isSurplus`. */
  obsoleteLaunches: { launch: Launch; surplus: boolean }[];
  /** The targets that were upgraded externally. */
  upToDateNodes: string[];
}

export function discoverPools(pools: readonly ListedPool[], record: RolloutRecord, hostname: string): PoolDiscovery[] {
  const surgeMachineIds = new Set(record.progress.launches.flatMap(({ machine }) => machine ?? []));
  const classifications = pools.map(({ safety, spec, machines }) =>
    classifyNodes(safety, spec, machines, surgeMachineIds, record),
  );
  const outdatedNodes = new Set(classifications.flatMap(({ outdated }) => outdated));
  return pools.map((pool, index) =>
    discoverPool(pool, classifications[index] as NodeClassification, record, hostname, (node) =>
      outdatedNodes.has(node),
    ),
  );
}

function discoverPool(
  pool: ListedPool,
  classification: NodeClassification,
  record: RolloutRecord,
  hostname: string,
  isOld: (node: Node) => boolean,
): PoolDiscovery {
  const { spec, machines, safety, timings } = pool;
  const { snapshot, policy } = safety;
  const { progress, targets } = record;
  const storedTargets = new Map(
    targets.nodes.filter((target) => target.pool === spec.name).map((target) => [target.name, target]),
  );
  const activeNames = new Set(progress.active.map(({ name }) => name));
  const context = { mode: getReplacementMode(spec), timings, getTemplate: classification.template, isOld };
  const createCandidate = (node: Node, surplus?: boolean): Candidate => {
    const prediction = predictDrain(safety, node, context);
    const wasSurplus =
      storedTargets.get(node.name)?.uid === shortenUid(node.uid) && storedTargets.get(node.name)?.isSurplus;
    const target: TargetNode = {
      ...createTargetNode(node, prediction, {
        snapshot,
        pool: spec.name,
        machines,
        template: classification.template,
        hostname,
      }),
      ...((surplus || wasSurplus) && { isSurplus: true }),
    };
    return { target, node, prediction };
  };

  const remaining = classification.outdated
    .filter(({ name }) => !activeNames.has(name))
    .map((node) => createCandidate(node));
  const obsoleteLaunches = progress.launches.flatMap((launch) => {
    const machine = machines.get(launch.machine);
    if (launch.pool !== spec.name || !(isLaunchFailed(launch) || machine?.outdated)) return [];
    const node =
      machine &&
      getMachineNodes(snapshot, machine).find(({ name }) => getPodsToEvict(snapshot, policy, name).length > 0);
    if (node) remaining.push(createCandidate(node, true));
    return { launch, surplus: node !== undefined };
  });

  const size = targets.pools.get(spec.name)?.size ?? classification.size;
  // A Node stays Ready for some time after its machine is terminated.
  const orphanedNodes = new Set(classification.unknown.filter(({ name }) => storedTargets.get(name)?.machine));
  const presentCount = classification.size - orphanedNodes.size;
  // An inventory may not yet include a machine that this rollout has verified.
  const replacementUids = new Set(progress.replacementNodes);
  const launchedNames = new Set(progress.launches.map(({ node }) => node));
  const isLaunchedByRollout = ({ name, uid }: Node): boolean =>
    replacementUids.has(shortenUid(uid)) || launchedNames.has(name);
  const unknownNodes = classification.unknown.filter((node) => !orphanedNodes.has(node) && !isLaunchedByRollout(node));
  const listedNames = new Set([...remaining.map(({ node }) => node.name), ...unknownNodes.map(({ name }) => name)]);
  const absentNodes = progress.active.filter(
    ({ name, context, isMachineGone }) => storedTargets.has(name) && (context.acceptedAt || isMachineGone),
  );
  let missingCount =
    size -
    presentCount -
    absentNodes.length +
    remaining.filter(({ target }) => storedTargets.get(target.name)?.isSurplus).length;
  const retainedTargets: TargetNode[] = [];
  const upToDateNodes: string[] = [];
  for (const target of storedTargets.values()) {
    if (listedNames.has(target.name)) continue;
    const node = snapshot.nodes.getByName(target.name);
    const machine = machines.get(target.machine);
    if (activeNames.has(target.name) || isNodeFinished(record, target.name)) retainedTargets.push(target);
    // A node that was lost while there was no leader gets a replacement only if the pool is below `size`.
    else if (!node || !machine || machine.state === 'terminating')
      retainedTargets.push(missingCount-- > 0 ? target : { ...target, isSurplus: true });
    else if (target.isSurplus) remaining.push(createCandidate(node));
    else if (!machine.outdated || !context.mode.stopsMachine) {
      retainedTargets.push(target);
      upToDateNodes.push(target.name);
    }
  }

  const candidates = sortCandidates(remaining, resolveLimits(spec, { size }).maxParallel, isRollingBack(progress));
  const blockersByNode = new Map(
    candidates
      .filter(({ prediction }) => prediction.blockers.length > 0)
      .map((candidate) => [candidate.node.name, candidate.prediction.blockers]),
  );

  for (const node of unknownNodes) blockersByNode.set(node.name, [createUnknownMachineCondition(node)]);
  const entries = [
    ...retainedTargets,
    ...[...candidates, ...unknownNodes.map((node) => createCandidate(node))].map(({ target }) => target),
  ];
  return {
    ...pool,
    classification,
    size,
    targets: entries,
    candidates,
    blockersByNode,
    obsoleteLaunches,
    upToDateNodes,
  };
}

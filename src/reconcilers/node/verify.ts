import { isLaunchFailed, isLaunchTerminating, isLaunchVerified } from '../../../machines/launch.ts';
import { isCleaningUp } from '../../../machines/phases.ts';
import { NO_MANAGED_FIELDS } from '../../model/node-fields.ts';
import { findLaunch, getTargetNode } from '../../model/record.ts';
import type { Launch } from '../../model/state.ts';
import { findTargetedNode, getNodePool } from '../../model/view.ts';
import { getPoolState } from '../../scheduler/pool-selectors.ts';
import { needsReplacement } from '../../scheduler/pool-state.ts';
import { getFailingGates } from '../gates.ts';
import { patchNode } from '../node-writes.ts';
import type { Ports } from '../ports.ts';
import type { NodeStep } from './step.ts';
import { waitUntil } from './step.ts';

export const verifyReplacement: NodeStep<Ports<'cluster' | 'gates' | 'retries'>> = async (store, ports, node) => {
  const { name, context } = node;
  const view = store.getState();
  const pool = getNodePool(view, name);
  const launch = findLaunch(view.record, node.replacementLaunchKey);
  if (needsReplacement(getPoolState(view, pool), node) && !isLaunchVerified(launch)) {
    // A retry terminates the failed machines, and then launches new ones.
    const preventsLaunch = (other: Launch): boolean =>
      isLaunchFailed(other) && (!isLaunchTerminating(other) || isCleaningUp(view.progress.phase));
    if (launch ? isLaunchFailed(launch) : view.progress.launches.some(preventsLaunch))
      return { blocked: 'stop', conditions: [] };
    return {
      conditions: [
        { reason: 'machine-booting', node: name, message: `The machine that replaces ${name} is not verified yet.` },
      ],
    };
  }
  const failingGates =
    !getTargetNode(view.record, name).isSurplus &&
    (await getFailingGates(store, ports, 'afterNode', name, launch?.node ?? name));
  if (failingGates)
    return waitUntil(
      store.getState(),
      Math.max(context.deadline, failingGates.since + view.spec.timeouts.nodeReady),
      failingGates,
      'stop',
    );
  const isUpgraded = pool.mode.preservesDisks && !context.isLost;
  const object = isUpgraded
    ? findTargetedNode(store.getState(), name)
    : view.snapshot.nodes.getByName(launch?.node ?? '');
  if (object) await patchNode(store, ports, object, NO_MANAGED_FIELDS);
  return { signal: 'VERIFIED' };
};

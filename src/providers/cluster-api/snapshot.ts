import { getZone, type Node } from '../../model/node.ts';
import type { Machine } from '../../model/provider.ts';
import { type PoolSnapshot, WHOLE_POOL } from '../shared/resizer.ts';
import { countExcessReplicas, type DeploymentTree, getLiveMachines } from './deployment.ts';
import {
  type CapiMachine,
  findCondition,
  formatVersion,
  getConditions,
  getControllerRef,
  getMachineTemplate,
  type MachineSet,
  PAUSED_ANNOTATION,
} from './objects.ts';

export type DeploymentSnapshot = PoolSnapshot & { tree: DeploymentTree };

/** A Machine is outdated if its set differs from `version`, or was created at or before `madeAfter`. */
export type TemplateTarget = { version: string; madeAfter?: string };

const PROVISIONING_CONDITIONS = ['InfrastructureReady', 'BootstrapConfigReady', 'BootstrapReady'];

export function isSetOutdated(set: MachineSet, { version, madeAfter }: TemplateTarget): boolean {
  const predatesRollout =
    madeAfter !== undefined && Date.parse(set.metadata.creationTimestamp) <= Date.parse(madeAfter);
  return predatesRollout || formatVersion(getMachineTemplate(set)) !== version;
}

function getMachineState(machine: CapiMachine): Pick<Machine, 'state' | 'message'> {
  const { phase, nodeRef, failureMessage } = machine.status ?? {};
  if (machine.metadata.deletionTimestamp) return { state: 'terminating' };
  if (nodeRef) return { state: 'running', message: failureMessage };
  const stalled = getConditions(machine).find(
    ({ type, status }) => PROVISIONING_CONDITIONS.includes(type) && status === 'False',
  );
  const failed = phase === 'Failed' || failureMessage !== undefined;
  return { state: failed ? 'failed' : 'pending', message: failureMessage ?? stalled?.message };
}

/** Returns the error that keeps a set below its `replicas`, such as a missing template or a failed preflight check. */
function getScaleUpError(tree: DeploymentTree): string | undefined {
  const vacantSet = tree.sets.find((set) => set.spec.replicas > getLiveMachines(tree, set).length);
  if (!vacantSet) return undefined;
  const created = findCondition(vacantSet, 'MachinesCreated');
  if (created?.status === 'False' && created.severity === 'Error') return created.message;
  // v1beta2 reports both progress and errors in `ScalingUp`, and only the message distinguishes them.
  const message = findCondition(vacantSet, 'ScalingUp')?.message;
  return message?.includes('blocked') ? message : undefined;
}

function getBusyReason(tree: DeploymentTree, displayName: string): string | undefined {
  const { metadata, spec } = tree.deployment;
  if (spec.paused || PAUSED_ANNOTATION in (metadata.annotations ?? {})) return `${displayName} is paused.`;
  const isScalingDown =
    countExcessReplicas(tree) > 0 || tree.sets.some((set) => getLiveMachines(tree, set).length > set.spec.replicas);
  return isScalingDown ? `Another client is scaling ${displayName} down.` : undefined;
}

export function createSnapshot(tree: DeploymentTree, displayName: string, nodes: Node[]): DeploymentSnapshot {
  const sets = new Map<string | undefined, MachineSet>(tree.sets.map((set) => [set.metadata.uid, set]));
  const zones = new Map(nodes.map((node) => [node.providerID?.toLowerCase(), getZone(node)]));
  const knownZones = new Set(zones.values());
  const machines = tree.machines.map((machine): Machine => {
    const { providerID, failureDomain } = machine.spec;
    const set = sets.get(getControllerRef(machine)?.uid);
    // `failureDomain` does not always equal the zone label.
    const zone =
      (providerID && zones.get(providerID.toLowerCase())) ||
      (knownZones.has(failureDomain) ? failureDomain : undefined);
    const version = set && formatVersion(getMachineTemplate(set));
    return { id: machine.metadata.name, providerID, zone, version, outdated: false, ...getMachineState(machine) };
  });
  const message = getScaleUpError(tree);
  return {
    tree,
    machines,
    sizes: { [WHOLE_POOL]: tree.deployment.spec.replicas },
    busyReason: getBusyReason(tree, displayName),
    failure: message === undefined ? undefined : { message },
  };
}

/** Returns the names of the Machines that do not match `target`. */
export function findOutdatedMachineNames({ sets, machines }: DeploymentTree, target: TemplateTarget): Set<string> {
  const outdatedIds = new Set<string | undefined>(
    sets.filter((set) => isSetOutdated(set, target)).map((set) => set.metadata.uid),
  );
  return new Set(
    machines.filter((machine) => outdatedIds.has(getControllerRef(machine)?.uid)).map(({ metadata }) => metadata.name),
  );
}

import type { Condition } from '../../../machines/blocker.ts';
import type { RolloutStore } from '../../engine/store.ts';
import { definePrivateCache } from '../../engine/store.ts';
import { getMachineNodes } from '../../model/machine-index.ts';
import type { Node } from '../../model/node.ts';
import type { PoolView } from '../../model/ports.ts';
import type { Machine } from '../../model/provider.ts';
import { findTargetNode, shortenUid } from '../../model/record.ts';
import type { Launch } from '../../model/state.ts';
import type { RolloutView, Wait } from '../../model/view.ts';
import { getPool } from '../../model/view.ts';
import { createProviderCondition } from '../failures.ts';
import type { Ports } from '../ports.ts';
import { openProvider } from '../ports.ts';

export type LaunchPorts = Ports<'cluster' | 'pools' | 'retries' | 'events'>;

/** The keys of the launches that this process requested. Only their boot times are measured correctly. */
export const getOwnLaunchKeys = definePrivateCache(() => new Set<string>());

export function findLaunchMachine({ machines }: PoolView, launch: Launch): Machine | undefined {
  return launch.machine ? machines.get(launch.machine) : machines.getByLaunchKey(launch.key);
}

/** Never the Node that an old machine left under the same provider ID. */
export function findMachineNode({ snapshot, record }: RolloutView, machine: Machine | undefined): Node | undefined {
  return (
    machine &&
    getMachineNodes(snapshot, machine).find(({ name, uid }) => findTargetNode(record, name)?.uid !== shortenUid(uid))
  );
}

/** One failed machine stops the rollout, because the next would be built the same way. */
export function failLaunch(store: RolloutStore, { key }: Launch, conditions: readonly Condition[]): Wait {
  store.dispatch({ type: 'launch-signalled', key, signal: 'FAIL' });
  store.dispatch({ type: 'rollout-stopped', conditions });
  return { conditions };
}

/** The key is stored first, so that repeating the request after any failure yields the same machine. */
export async function requestMachine(store: RolloutStore, ports: LaunchPorts, launch: Launch): Promise<void> {
  const { key, pool, zone, lostMachines } = launch;
  await store.persist();
  const requestedAt = store.getState().now;
  try {
    const { provider, target } = await openProvider(store, ports, pool);
    const machine = await provider.launch?.(target, { key, zone, replaces: lostMachines?.at(-1) });
    store.dispatch({
      type: 'launch-signalled',
      key,
      signal: 'ACCEPT',
      fields: { requestedAt, machine: machine?.id ?? launch.machine },
    });
    ports.retries.clear(`launch:${key}`);
    getOwnLaunchKeys(store).add(key);
    ports.events.emit({ type: 'machine-launched', key, zone });
  } catch (error) {
    const { type } = getPool(ports, pool).spec.provider;
    ports.retries.recordFailure(`launch:${key}`, [
      createProviderCondition(type, 'launch a machine', error, { reason: 'launch-failed', machine: key }),
    ]);
  }
  store.dispatch({ type: 'inventory-invalidated', pool });
}

import type { Machine } from '../../model/provider.ts';
import { isLive } from './launch-log.ts';

/** Returns the difference between the largest and the smallest zone. `zones` holds the machine IDs of each zone. */
export function computeZoneSkew(zones: readonly string[][]): number {
  const counts = zones.map(({ length }) => length);
  return Math.max(0, Math.max(...counts) - Math.min(...counts));
}

/** Returns the smallest set of machines that must change zone to reduce the zone skew to `skew`. Mutates `zones`. */
export function selectExcessMachineIds(skew: number, zones: string[][]): string[] {
  const excess: string[] = [];
  while (computeZoneSkew(zones) > skew) {
    zones.sort((a, b) => a.length - b.length);
    const machineId = zones.at(-1)?.pop() ?? '';
    zones[0]?.push(machineId);
    excess.push(machineId);
  }
  return excess;
}

/** Returns the machines that zone rebalancing would terminate. Assumes that replacements go to the smallest zone. */
export function findImbalancedMachineIds(machines: readonly Machine[], zones: readonly string[]): string[] {
  const getMachineIds = (zone: string): string[] =>
    machines.flatMap((machine) => (isLive(machine) && machine.zone === zone ? machine.id : []));
  return selectExcessMachineIds(1, zones.map(getMachineIds));
}

export function markOutdated(machines: readonly Machine[], imbalancedIds: readonly string[]): Machine[] {
  return machines.map((machine) => (imbalancedIds.includes(machine.id) ? { ...machine, outdated: true } : machine));
}

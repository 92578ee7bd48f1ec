import type { Machine } from '../../model/provider.ts';
import { computeDigest, packDigests, unpackDigests } from './digest.ts';

/** The pool's state before the rollout, which a rollback restores. */
export type RollbackBaseline = {
  /** The versions of the outdated machines, most frequent first. */
  versions: string[];
  /** ID digests of the machines that were already up to date. A rollback does not replace them. */
  upToDate: string;
};

export function createRollbackBaseline(machines: readonly Machine[]): RollbackBaseline {
  const counts = new Map<string, number>();
  for (const { outdated, version } of machines) {
    if (outdated && version !== undefined) counts.set(version, (counts.get(version) ?? 0) + 1);
  }
  return {
    versions: [...counts].sort((a, b) => b[1] - a[1]).map(([version]) => version),
    upToDate: packDigests(machines.filter(({ outdated }) => !outdated).map(({ id }) => id)),
  };
}

/** Marks as `outdated` the machines that were created after `origin` and have a version outside `origin.versions`. */
export function markOutdatedForRollback(machines: readonly Machine[], origin: RollbackBaseline): Machine[] {
  const upToDate = unpackDigests(origin.upToDate);
  return machines.map((machine) => {
    const hasBaselineVersion =
      machine.version === undefined ? machine.outdated : origin.versions.includes(machine.version);
    return { ...machine, outdated: !hasBaselineVersion && !upToDate.has(computeDigest(machine.id)) };
  });
}

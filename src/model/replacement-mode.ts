/** How a pool's nodes are brought up to date. src/reconcilers/node/replacement.ts has a strategy for each. */
export interface ReplacementMode {
  name: 'replace' | 'in-place' | 'drain-only';
  /** New machines are launched, and old ones terminated. */
  canSurge: boolean;
  /** The same machine returns, with its local data. */
  preservesDisks: boolean;
  /** The machine goes down, so the node counts against `maxUnavailable`. */
  stopsMachine: boolean;
}

export const REPLACEMENT_MODES = {
  replace: { name: 'replace', canSurge: true, preservesDisks: false, stopsMachine: true },
  'in-place': { name: 'in-place', canSurge: false, preservesDisks: true, stopsMachine: true },
  'drain-only': { name: 'drain-only', canSurge: false, preservesDisks: false, stopsMachine: false },
} as const satisfies Record<string, ReplacementMode>;

export function getReplacementMode({ provider: { type } }: { provider: { type: string } }): ReplacementMode {
  if (type === 'command') return REPLACEMENT_MODES['in-place'];
  return REPLACEMENT_MODES[type === 'none' ? 'drain-only' : 'replace'];
}

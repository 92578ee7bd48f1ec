import * as fc from 'fast-check';
import { REPLACEMENT_MODES, type ReplacementMode } from '../../src/model/replacement-mode.ts';
import type { Limits } from '../../src/scheduler/limits.ts';

export const RUN_PARAMETERS = { seed: Number(process.env.SEED ?? 1), numRuns: 10_000, includeErrorInReport: true };

/** Each replacement mode, with every small combination of limits that is valid for it. */
export const poolSettings = fc.constantFrom(
  ...[1, 2, 4].flatMap((maxParallel) =>
    [0, 1, 2, 5].flatMap((maxSurge) =>
      [0, 1, 2].flatMap((maxUnavailable): { mode: ReplacementMode; limits: Limits }[] => {
        const limits = { maxParallel, maxSurge, maxUnavailable };
        if (maxSurge > 0) return [{ mode: REPLACEMENT_MODES.replace, limits }];
        const modes = maxUnavailable > 0 ? [REPLACEMENT_MODES.replace, REPLACEMENT_MODES['in-place']] : [];
        return modes.map((mode) => ({ mode, limits }));
      }),
    ),
  ),
);

export const nodes = fc.array(
  fc.constantFrom(...[0, 5, 30, 200].flatMap((seconds) => [0.1, 0.5, 1].map((load) => ({ seconds, load })))),
  { minLength: 1, maxLength: 8 },
);

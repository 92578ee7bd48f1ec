import { uniformInt } from 'pure-rand/distribution/uniformInt';
import { mersenne } from 'pure-rand/generator/mersenne';

export type SeededRandom = ReturnType<typeof createSeededRandom>;

export function createSeededRandom(seed: number) {
  const generator = mersenne(seed);
  const nextInt = (min: number, max: number) => uniformInt(generator, min, max);
  return {
    nextInt,
    pickOne: <T>(choices: readonly T[]) => choices[nextInt(0, choices.length - 1)]!,
    nextBoolean: (percent: number) => nextInt(1, 100) <= percent,
  };
}

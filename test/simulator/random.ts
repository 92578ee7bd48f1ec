/** A seeded pseudorandom generator: a Weyl sequence passed through an integer hash. */
export class Random {
  private state: number;

  constructor(seed: number) {
    this.state = Math.imul(seed, 0x2c1b3c6d);
  }

  nextFloat(): number {
    this.state = (this.state + 0x9e3779b9) | 0;
    let hash = Math.imul(this.state ^ (this.state >>> 16), 0x85ebca6b);
    hash = Math.imul(hash ^ (hash >>> 13), 0xc2b2ae35);
    return ((hash ^ (hash >>> 16)) >>> 0) / 2 ** 32;
  }

  /** Both bounds are inclusive. */
  nextInteger(min: number, max: number): number {
    return min + Math.floor(this.nextFloat() * (max - min + 1));
  }

  nextBoolean(probability: number): boolean {
    return this.nextFloat() < probability;
  }

  pickItem<const T>(items: readonly T[]): T {
    return items[this.nextInteger(0, items.length - 1)] as T;
  }
}

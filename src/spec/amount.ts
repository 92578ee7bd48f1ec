import type { Amount } from '../model/spec.ts';

export function resolveAmount(amount: Amount, total: number, round: (count: number) => number): number {
  return typeof amount === 'number' ? amount : round((Number.parseFloat(amount) * total) / 100);
}

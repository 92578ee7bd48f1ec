import { createHash } from 'node:crypto';

const DIGEST_LENGTH = 7;

/** Returns a 42-bit digest of `name`. The collision probability against 5,000 other names is 1 in 900 million. */
export function computeDigest(name: string): string {
  return createHash('sha256').update(name).digest('base64url').slice(0, DIGEST_LENGTH);
}

/** Encodes `names` compactly for the rollout record: 35 KB for 5,000 names. */
export function packDigests(names: readonly string[]): string {
  return names.map(computeDigest).sort().join('');
}

export function unpackDigests(packed: string): Set<string> {
  return new Set(packed.match(new RegExp(`.{${DIGEST_LENGTH}}`, 'g')));
}

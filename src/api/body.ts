import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
import { parseDocument, type Source } from '../spec/document.ts';

export const BODY_TYPES = ['application/json', 'application/yaml', 'application/x-yaml', 'text/yaml'];

/** Parses a request body with the same limits and line numbers as a rollout file. */
export async function parseBody(_request: unknown, bytes: Buffer): Promise<Source | undefined> {
  if (bytes.length === 0) return undefined;
  return parseDocument(legacyHookDecode(bytes), 'body');
}

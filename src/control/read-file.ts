import { createReadStream } from 'node:fs';
import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
import type { z } from 'zod';
import { getErrorMessage, InputError } from '../model/errors.ts';
import { createTooLargeError, MAX_BYTES, parseDocument, type Source } from '../spec/document.ts';
import { validateWithSchema } from '../spec/validate.ts';
import { type ParsedRollout, rolloutSchema } from './parse-rollout.ts';

/** A `path` of `-` reads standard input. */
export function readRolloutFile(path: string): Promise<ParsedRollout> {
  return readSettings(path, rolloutSchema);
}

/** Reads a YAML or JSON file and validates it against `schema`. Errors include the line number. */
export async function readSettings<T>(path: string, schema: z.ZodType<T>): Promise<T> {
  const { value, locate } = await readDocument(path);
  return validateWithSchema(schema, value, locate);
}

export async function readDocument(path: string): Promise<Source> {
  const file = path === '-' ? 'stdin' : path;
  const chunks: Buffer[] = [];
  let byteCount = 0;
  try {
    for await (const chunk of path === '-' ? process.stdin : createReadStream(path)) {
      chunks.push(chunk);
      byteCount += chunk.length;
      if (byteCount > MAX_BYTES) break;
    }
  } catch (error) {
    throw new InputError(`Cannot read ${file}: ${getErrorMessage(error)}`);
  }
  if (byteCount > MAX_BYTES) throw createTooLargeError(file);
  return parseDocument(legacyHookDecode(Buffer.concat(chunks)), file);
}

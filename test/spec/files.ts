import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect } from 'vitest';
import { readRolloutFile } from '../../src/control/read-file.ts';
import { InputError } from '../../src/model/errors.ts';

export const MINIMAL = `name: workers
nodes:
  selector: pool=workers
provider:
  type: webhook
  url: http://127.0.0.1:8900
`;

const directory = mkdtempSync(join(tmpdir(), 'noderoll-spec-'));
afterAll(() => rmSync(directory, { recursive: true }));

export function readRolloutContent(content: string | Buffer) {
  const path = join(directory, 'rollout.yaml');
  writeFileSync(path, content);
  return readRolloutFile(path);
}

/** Returns the validation error for `content`, with the temporary directory removed from paths. */
export async function getValidationError(content: string | Buffer) {
  const error = await readRolloutContent(content).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(InputError);
  return error.message.replaceAll(join(directory, '/'), '') as string;
}

import { createInterface } from 'node:readline';
import { InputError } from '../src/model/errors.ts';
import { sanitizeText } from './render/printable.ts';

/** Throws `InputError` unless `yes` is set, or standard input and standard error are terminals. */
export function requireConfirmation(command: string, { yes }: { yes?: boolean }): void {
  if (yes || (process.stdin.isTTY && process.stderr.isTTY)) return;
  throw new InputError(`${command} requires confirmation, but is not running in a terminal. Pass --yes.`);
}

/** Resolves true for `y` or `yes`; false for other input, end of input, or when `signal` aborts. */
export function promptForConfirmation(question: string, signal: AbortSignal): Promise<boolean> {
  // `terminal: false` avoids raw mode, so that Ctrl-C still sends SIGINT.
  const reader = createInterface({ input: process.stdin, terminal: false, signal });
  process.stderr.write(`${sanitizeText(question)} [y/N] `);
  return new Promise<boolean>((resolve) => {
    reader.once('line', (line) => resolve(/^y(?:es)?$/i.test(line.trim())));
    reader.once('close', () => resolve(false));
  }).finally(() => reader.close());
}

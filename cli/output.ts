import type { RolloutStatus } from '../src/control/status.ts';
import { ConflictError, getErrorMessage, InputError, NotFoundError } from '../src/model/errors.ts';
import type { BackendOptions, OutputOptions } from './options.ts';
import { sanitizeText } from './render/printable.ts';
import { renderNextSteps, renderOutcome } from './render/status.ts';
import { createView, type View } from './render/view.ts';

export type PrintOptions = OutputOptions & BackendOptions & { all?: boolean };

/** Prints a command's result, which is its only write to standard output. */
export function printResult(options: PrintOptions, document: object, render: (view: View) => string[]): void {
  if (options.output === 'json') printJson(document);
  else process.stdout.write(`${render(createView(process.stdout, options)).join('\n')}\n`);
}

/** Prints the final status. With `--output json`, the next steps go to standard error. */
export function printOutcome(options: PrintOptions & { file?: string }, status: RolloutStatus): void {
  printResult(options, status, (view) => renderOutcome(status, view, options.file));
  const steps =
    options.output === 'json' ? renderNextSteps(status, createView(process.stderr, options), options.file) : [];
  if (steps.length > 0) printMessage(steps.join('\n'));
}

export function printDeclined(options: PrintOptions, name: string): void {
  printResult(options, { name, declined: true }, () => ['Nothing was changed.']);
}

export function printJson(document: object): void {
  // `JSON.stringify` does not escape DEL, C1 or bidirectional controls, which a terminal would interpret.
  const text = JSON.stringify(document, null, 2).replace(
    /[\u007f-\u009f\p{Bidi_Control}]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
  process.stdout.write(`${text}\n`);
}

/** Prints sanitized `text` to standard error. */
export function printMessage(text: string): void {
  process.stderr.write(`${sanitizeText(text)}\n`);
}

export function printError(error: unknown, json: boolean): void {
  const message = describeError(error);
  printMessage(`Error: ${message}`);
  const field = error instanceof InputError ? error.field : undefined;
  if (json) printJson({ error: { code: getErrorCode(error), message, field } });
}

function describeError(error: unknown): string {
  // When every address of a host refuses the connection, Node throws an `AggregateError` with no message.
  if (error instanceof AggregateError && !error.message) return describeError(error.errors[0]);
  const { name, status, syscall } = Object(error) as { name?: string; status?: number; syscall?: string };
  if (name === 'ApiError') {
    const hint = status === 401 ? ". Sign in again, or check the kubeconfig's credentials." : '';
    return `The Kubernetes API server returned HTTP ${status}: ${getErrorMessage(error)}${hint}`;
  }
  if (syscall === 'connect' || syscall === 'getaddrinfo') {
    return `Cannot reach the cluster (${getErrorMessage(error)}). Check the context and the network.`;
  }
  return getErrorMessage(error);
}

function getErrorCode(error: unknown): string {
  if (error instanceof NotFoundError) return 'not-found';
  if (error instanceof ConflictError) return 'conflict';
  return error instanceof InputError ? 'bad-input' : 'failed';
}

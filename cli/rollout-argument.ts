import type { Command } from 'commander';
import { isTerminal } from '../machines/phases.ts';
import type { RolloutStatus } from '../src/control/status.ts';
import { InputError, NotFoundError } from '../src/model/errors.ts';
import type { Backend } from './backends/backend.ts';
import {
  addBackendOptions,
  type BackendOptions,
  createFileOption,
  createOutputOption,
  type OutputOptions,
  parseNonEmpty,
} from './options.ts';

const MAX_NAMES_LISTED = 10;

export interface RolloutArgumentOptions extends BackendOptions, OutputOptions {
  file?: string;
}

/** Adds `[name]` and `--file`, either of which identifies the rollout, and the output and backend options. */
export function addRolloutArgument(command: Command): Command {
  command.argument('[name]', "the rollout's name", parseNonEmpty);
  return addBackendOptions(
    command.addOption(createFileOption('the rollout file, instead of its name')).addOption(createOutputOption()),
  );
}

/** With `--file`, a single positional argument is the node. */
export function parseNameAndNode(
  args: (string | undefined)[],
  { file }: RolloutArgumentOptions,
): { name?: string; node?: string } {
  const [first, second] = args;
  return file && !second ? { node: first } : { name: first, node: second };
}

/** Requires `name` or `file`: mutating commands have no default rollout. */
export async function resolveRolloutName(
  backend: Backend,
  name: string | undefined,
  { file }: RolloutArgumentOptions,
): Promise<string> {
  const nameInFile = file && (await backend.readRolloutName(file));
  if (name && nameInFile && name !== nameInFile)
    throw new InputError(`${file} describes the rollout ${nameInFile}, not ${name}.`);
  const rolloutName = name ?? nameInFile;
  if (!rolloutName) throw new InputError('Specify the rollout name, or pass its file with -f.');
  return rolloutName;
}

/** Without `name` or `options.file`, selects the only non-terminal rollout, or else the only rollout. */
export async function fetchRolloutStatus(
  backend: Backend,
  name: string | undefined,
  options: RolloutArgumentOptions,
): Promise<RolloutStatus> {
  if (name || options.file) return backend.getStatus(await resolveRolloutName(backend, name, options));
  const statuses = await backend.list();
  const unfinished = statuses.filter(({ state }) => !isTerminal(state));
  const [candidate, ...others] = unfinished.length > 0 ? unfinished : statuses;
  if (!candidate) throw new NotFoundError(`No rollouts found in ${backend.location}.`);
  if (others.length === 0) return backend.getStatus(candidate.name);
  const names = [candidate, ...others].slice(0, MAX_NAMES_LISTED).map((status) => status.name);
  throw new InputError(`Specify one rollout: ${names.join(', ')}${others.length >= MAX_NAMES_LISTED ? ', …' : '.'}`);
}

import type { Command } from 'commander';
import { InputError } from '../../src/model/errors.ts';
import { parseNonEmpty } from '../options.ts';
import { addRolloutArgument, parseNameAndNode, type RolloutArgumentOptions } from '../rollout-argument.ts';
import { sendControlCommand } from './control.ts';

export function define(command: Command): void {
  addRolloutArgument(command)
    .argument('[node]', 'the node to defer', parseNonEmpty)
    .usage('[options] (<name> | -f <file>) <node>')
    .action(skipNode);
}

function skipNode(
  first: string | undefined,
  second: string | undefined,
  options: RolloutArgumentOptions,
): Promise<void> {
  const { name, node } = parseNameAndNode([first, second], options);
  if (!node) throw new InputError('Specify the rollout and the node: skip NAME NODE, or skip -f FILE NODE.');
  return sendControlCommand(name, { type: 'skip', node }, options);
}

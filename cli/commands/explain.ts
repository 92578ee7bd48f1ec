import type { Command } from 'commander';
import { NotFoundError } from '../../src/model/errors.ts';
import { withBackend } from '../backends/open.ts';
import { createAllOption, parseNonEmpty } from '../options.ts';
import { printResult } from '../output.ts';
import { filterStatusByNode, renderExplanation } from '../render/explain.ts';
import {
  addRolloutArgument,
  fetchRolloutStatus,
  parseNameAndNode,
  type RolloutArgumentOptions,
} from '../rollout-argument.ts';

export function define(command: Command): void {
  addRolloutArgument(command)
    .argument('[node]', 'explain this node only', parseNonEmpty)
    .addOption(createAllOption())
    .action(showExplanation);
}

function showExplanation(
  firstArgument: string | undefined,
  secondArgument: string | undefined,
  options: RolloutArgumentOptions,
): Promise<void> {
  const { name, node } = parseNameAndNode([firstArgument, secondArgument], options);
  return withBackend(options, async (backend) => {
    const fullStatus = await fetchRolloutStatus(backend, name, options);
    const status = node ? filterStatusByNode(node, fullStatus) : fullStatus;
    const isKnownNode =
      status.nodes.length > 0 || [...status.blockers, ...status.waits].some((blocker) => blocker.node);
    if (node && !isKnownNode) throw new NotFoundError(`Node "${node}" is not a target of rollout "${status.name}".`);
    printResult(options, status, (view) => renderExplanation(status, view, Boolean(node)));
  });
}

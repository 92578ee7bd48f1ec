import type { Command } from 'commander';
import { withBackend } from '../backends/open.ts';
import { addBackendOptions, createAllOption, createOutputOption } from '../options.ts';
import { type PrintOptions, printResult } from '../output.ts';
import { renderList } from '../render/list.ts';

export function define(command: Command): void {
  addBackendOptions(command.addOption(createOutputOption()).addOption(createAllOption())).action(showRollouts);
}

function showRollouts(options: PrintOptions): Promise<void> {
  return withBackend(options, async (backend) => {
    const rollouts = await backend.list();
    printResult(options, { rollouts }, (view) => (rollouts.length > 0 ? renderList(rollouts, view) : ['No rollouts.']));
  });
}

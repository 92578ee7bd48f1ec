import type { Command } from 'commander';
import { withBackend } from '../backends/open.ts';
import { EXIT } from '../exit.ts';
import {
  addBackendOptions,
  addLogOptions,
  createAllOption,
  createFileOption,
  createOutputOption,
  type LogOptions,
} from '../options.ts';
import { type PrintOptions, printResult } from '../output.ts';
import { renderPlan } from '../render/plan.ts';

export function define(command: Command): void {
  command
    .addOption(createFileOption().makeOptionMandatory())
    .addOption(createOutputOption())
    .addOption(createAllOption());
  addLogOptions(addBackendOptions(command)).action(showPlan);
}

async function showPlan(options: PrintOptions & LogOptions & { file: string }): Promise<void> {
  const log = (await import('../log.ts')).createLog(options);
  const plan = await withBackend(options, (backend) => backend.plan(options.file, log));
  printResult(options, plan, (view) => renderPlan(plan, view));
  if (plan.blockers.length > 0) process.exitCode = EXIT.workLeft;
}

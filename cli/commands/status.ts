import type { Command } from 'commander';
import { withBackend } from '../backends/open.ts';
import { getExitCode } from '../exit.ts';
import { createAllOption } from '../options.ts';
import { printResult } from '../output.ts';
import { renderStatus } from '../render/status.ts';
import { addRolloutArgument, fetchRolloutStatus, type RolloutArgumentOptions } from '../rollout-argument.ts';
import { createStopSignal } from '../signals.ts';

export function define(command: Command): void {
  addRolloutArgument(command).option('-w, --watch', 'watch until the rollout ends or stops; same exit status as run');
  command.addOption(createAllOption()).action(showStatus);
}

function showStatus(name: string | undefined, options: RolloutArgumentOptions & { watch?: boolean }): Promise<void> {
  return withBackend(options, async (backend) => {
    let status = await fetchRolloutStatus(backend, name, options);
    if (options.watch) {
      const [{ followRollout }, { showProgress }] = await Promise.all([
        import('../follow.ts'),
        import('../progress.ts'),
      ]);
      const progress = showProgress(options);
      status = await followRollout(backend, status, progress, createStopSignal()).finally(() => progress.close());
      process.exitCode = getExitCode(status);
    }
    printResult(options, status, (view) => renderStatus(status, view, options.file));
  });
}

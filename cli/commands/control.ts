import type { Command } from 'commander';
import type { ControlCommand } from '../backends/backend.ts';
import { withBackend } from '../backends/open.ts';
import { printResult } from '../output.ts';
import { sanitizeValue } from '../render/printable.ts';
import { type ObservedStatus, renderHeadline } from '../render/status.ts';
import { addRolloutArgument, type RolloutArgumentOptions, resolveRolloutName } from '../rollout-argument.ts';

/** Defines `pause`, `resume` or `retry`, according to `command.name()`. */
export function define(command: Command): void {
  const type = command.name() as 'pause' | 'resume' | 'retry';
  addRolloutArgument(command).action((name: string | undefined, options: RolloutArgumentOptions) =>
    sendControlCommand(name, { type }, options),
  );
}

export function sendControlCommand(
  name: string | undefined,
  command: ControlCommand,
  options: RolloutArgumentOptions,
): Promise<void> {
  return withBackend(options, async (backend) => {
    const status: ObservedStatus = await backend.sendCommand(await resolveRolloutName(backend, name, options), command);
    const description = command.type === 'skip' ? `skip ${sanitizeValue(command.node)}` : command.type;
    const needsProcess = status.unattended && (command.type === 'resume' || command.type === 'retry');
    printResult(options, status, (view) => [
      `Requested: ${description}.`,
      renderHeadline(status, view),
      ...(needsProcess
        ? [
            `No process is running this rollout. Resume it with a server, or with: ${view.formatCommand('run', '-f', options.file ?? 'FILE')}`,
          ]
        : []),
    ]);
  });
}

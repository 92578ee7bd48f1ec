import { Argument, type Command } from 'commander';
import { SCRIPTS } from '../render/completion.ts';

export function define(command: Command, loadFullProgram: () => Promise<Command>): void {
  command
    .addArgument(new Argument('<shell>').choices(Object.keys(SCRIPTS)))
    .addHelpText(
      'after',
      '\nbash, zsh:  source <(noderoll completion bash)\nfish:       noderoll completion fish | source',
    )
    .action(async (shell: keyof typeof SCRIPTS) => {
      const { commands } = await loadFullProgram();
      process.stdout.write(SCRIPTS[shell](commands));
    });
}

import type { Command } from 'commander';
import { printJson } from '../output.ts';

export function define(command: Command): void {
  command.action(async () => {
    const [{ rolloutSchema }, { getJsonSchema }] = await Promise.all([
      import('../../src/control/parse-rollout.ts'),
      import('../../src/spec/validate.ts'),
    ]);
    printJson(getJsonSchema(rolloutSchema));
  });
}

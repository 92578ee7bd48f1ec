import { z } from 'zod';
import { argv, duration, positiveDuration } from '../../spec/values.ts';

const UNEXPANDED_VARIABLE = /^(?:[-\w]+[@=])?\$[{(]?NODEROLL_\w+[)}]?$/;

export const commandConfig = z
  .strictObject({
    type: z.literal('command'),
    upgrade: argv
      .refine((args) => !args.some((arg) => arg.includes('\0')), 'Must contain no NUL character.')
      .refine(
        (args) => !args.some((arg) => UNEXPANDED_VARIABLE.test(arg)),
        'Runs with no shell, so variables are not expanded. Read NODEROLL_NODE in a script, or use [sh, -c, "…"].',
      )
      .describe('An idempotent program and its arguments, run after each drain.'),
    reboots: z.boolean().default(false).describe('With a `target`, also wait for a new boot ID.'),
    timeout: positiveDuration.prefault('30m').describe('Timeout of the command.'),
    rerunAfter: duration
      .prefault('1m')
      .describe('Delay before rerunning a command that was interrupted or had no effect.'),
  })
  .describe('Upgrades or reboots each node in place, with a command of your own.');

export type CommandConfig = z.output<typeof commandConfig>;

import { z } from 'zod';
import { argv, dnsLabel, httpUrl, positiveDuration, text, variableName } from './values.ts';

const tokenFrom = variableName.optional().describe('The environment variable that holds a bearer token.');

export const gateFields = {
  name: dnsLabel.describe('Names the gate in blockers.'),
  at: z
    .enum(['beforeRollout', 'beforeDrain', 'beforeReplace', 'afterNode', 'afterRollout'])
    .describe('When the gate must pass.'),
  timeout: positiveDuration.prefault('30s').describe('Timeout of one check.'),
  prometheus: z
    .strictObject({
      url: httpUrl.describe("The server's address."),
      query: text.describe('An instant PromQL query.'),
      tokenFrom,
    })
    .optional()
    .describe('Passes on an empty result.'),
  http: z
    .strictObject({ url: httpUrl.describe('The address to GET.'), tokenFrom })
    .optional()
    .describe('Passes on 2xx.'),
  command: argv.optional().describe('A program and its arguments. Passes on exit status 0.'),
};

export function checkOneProbe(
  gate: Partial<Record<'prometheus' | 'http' | 'command', object>>,
  context: z.RefinementCtx,
): void {
  if ([gate.prometheus, gate.http, gate.command].filter(Boolean).length === 1) return;
  context.addIssue({ code: 'custom', message: 'Needs exactly one of prometheus, http and command.' });
}

export const gateSchema = z.strictObject(gateFields).superRefine(checkOneProbe);

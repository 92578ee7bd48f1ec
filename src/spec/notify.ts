import { z } from 'zod';
import { variableName } from './values.ts';

export const notifySchema = z.strictObject({
  type: z.enum(['slack', 'webhook']).describe('A Slack incoming webhook, or any JSON endpoint.'),
  urlFrom: variableName.describe('The environment variable that holds the URL.'),
});

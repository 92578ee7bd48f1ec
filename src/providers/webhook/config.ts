import { z } from 'zod';
import { httpUrl, timeoutSetting, variableName } from '../shared/settings.ts';

export const webhookConfig = z
  .strictObject({
    type: z.literal('webhook'),
    url: httpUrl.describe('The base URL. `/instances` is appended to its path, and its query is kept.'),
    tokenFrom: variableName.optional().describe('The environment variable that holds a bearer token.'),
    timeout: timeoutSetting.prefault('30s').describe('Timeout of one request.'),
  })
  .describe('Launches and terminates machines through a small HTTP service of your own.');

export type WebhookConfig = z.output<typeof webhookConfig>;

import parseDuration from 'parse-duration';
import { z } from 'zod';

const DAY_MS = 86_400_000;

/** A setting that names the environment variable holding a secret. */
export const variableName = z
  .string()
  .regex(/^[A-Za-z_]\w*$/, 'must be the name of an environment variable, not the secret itself');

/** Parses a duration such as `30s` to milliseconds. */
export const timeoutSetting = z
  .string({ error: 'must be a duration with a unit, such as 30s' })
  .regex(/^\s*(\d+(\.\d+)?\s*(ms|s|m|h)\s*)+$/i, 'must be a duration with a unit, such as 30s')
  .transform((text) => parseDuration(text) ?? 0)
  .refine((ms) => ms >= 1 && ms <= DAY_MS, 'must be between 1ms and 24h');

/** An HTTP(S) URL. Credentials are rejected because settings are stored and displayed. */
export const httpUrl = z.url({ protocol: /^https?$/, error: 'must be an http or https URL' }).refine((text) => {
  const url = URL.parse(text);
  return !url?.username && !url?.password;
}, 'must not contain a user name or password');

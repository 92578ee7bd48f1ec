import { stripVTControlCharacters } from 'node:util';
import { getErrorMessage } from '../model/errors.ts';

const SECRET_NAME = /TOKEN|SECRET|PASS|KEY|CREDENTIAL|AUTH|HOOK|DSN|REDIS/i;
const MIN_SECRET_LENGTH = 6;

/** Removes `knownSecrets`, secret environment values, URL passwords and escape sequences from `text`. */
export function redactSecrets(text: string, knownSecrets: (string | undefined)[] = []): string {
  const environmentSecrets = Object.entries(process.env).flatMap(([name, value]) =>
    SECRET_NAME.test(name) ? [value] : [],
  );
  return [...knownSecrets, ...environmentSecrets]
    .map((secret) => secret?.trim() ?? '')
    .filter((secret) => secret.length >= MIN_SECRET_LENGTH)
    .sort((a, b) => b.length - a.length)
    .reduce((redacted, secret) => redacted.replaceAll(secret, '[hidden]'), stripVTControlCharacters(text))
    .replace(/:\/\/[^\s/@]*:[^\s/@]+@/g, '://[hidden]@');
}

/** Prefers the `cause` of a `fetch` error, whose own message is only "fetch failed". */
export function getRedactedErrorMessage(error: unknown): string {
  const cause = error instanceof TypeError && (error.cause as NodeJS.ErrnoException | undefined);
  return cause ? cause.message || `${cause.code}` : getErrorMessage(error);
}

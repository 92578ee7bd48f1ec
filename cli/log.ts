import { openSync } from 'node:fs';
import { type DestinationStream, destination, type Logger, pino, stdTimeFunctions } from 'pino';
import { getErrorMessage, InputError } from '../src/model/errors.ts';
import type { LogOptions } from './options.ts';

/** Creates a JSON logger. The default level is `info` with `logFile`, and `warn` on standard error. */
export function createLog({ logLevel, logFile }: LogOptions, stderr: DestinationStream = process.stderr): Logger {
  const loggerOptions = {
    level: logLevel ?? (logFile ? 'info' : 'warn'),
    timestamp: stdTimeFunctions.isoTime,
    formatters: { level: (level: string) => ({ level }) },
    // SDK errors can contain the whole request, including credentials.
    serializers: {
      err: (error: Error) => ({ type: error?.name, message: getErrorMessage(error), stack: error?.stack }),
    },
  };
  return pino(loggerOptions, logFile ? openLogFile(logFile) : stderr);
}

function openLogFile(file: string): DestinationStream {
  try {
    // Write errors such as ENOSPC must not terminate a rollout.
    return destination({ fd: openSync(file, 'a', 0o600), sync: true, maxLength: 1 << 20 }).on('error', () => {});
  } catch (error) {
    throw new InputError(`Cannot open the log file: ${getErrorMessage(error)}`);
  }
}

import { EXIT } from './exit.ts';

// Under npm, one Ctrl-C delivers SIGINT twice: from the terminal, and forwarded by npm.
const DUPLICATE_SIGNAL_WINDOW_MS = 1000;

/** Aborts on SIGINT, SIGTERM or SIGHUP. A second signal exits immediately. */
export function createStopSignal(): AbortSignal {
  const controller = new AbortController();
  let firstSignalAt: number | undefined;
  const onSignal = (): void => {
    firstSignalAt ??= Date.now();
    if (Date.now() - firstSignalAt > DUPLICATE_SIGNAL_WINDOW_MS) process.exit(EXIT.workLeft);
    controller.abort();
  };
  for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(name, onSignal);
  return controller.signal;
}

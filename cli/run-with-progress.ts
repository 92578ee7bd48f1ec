import type { UndoOptions } from './backends/backend.ts';
import { createLog } from './log.ts';
import type { BackendOptions, LogOptions } from './options.ts';
import { showProgress } from './progress.ts';

export type ProgressCallbacks = Pick<UndoOptions, 'signal' | 'log' | 'onEvent' | 'onStatus'>;

/** Runs `task` with a progress display and a logger that share standard error. */
export async function runWithProgress<T>(
  options: BackendOptions & LogOptions,
  signal: AbortSignal,
  task: (callbacks: ProgressCallbacks) => Promise<T>,
): Promise<T> {
  const progress = showProgress(options);
  const onStop = (): void => progress.write('\nStopping after the current step. A second signal exits immediately.\n');
  signal.addEventListener('abort', onStop);
  try {
    const log = createLog(options, progress);
    const onEvent: ProgressCallbacks['onEvent'] = (event) => {
      log.info(event, event.type);
      progress.onEvent(event);
    };
    return await task({ signal, log, onEvent, onStatus: progress.onStatus });
  } finally {
    signal.removeEventListener('abort', onStop);
    progress.close();
  }
}

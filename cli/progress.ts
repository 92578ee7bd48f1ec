import type { RolloutEvent } from '../machines/events.ts';
import type { RolloutStatus } from '../src/control/status.ts';
import { LiveView } from './live-view.ts';
import type { BackendOptions } from './options.ts';
import { renderEvent } from './render/event.ts';
import { renderHeadline } from './render/status.ts';
import { createView, isTerminal } from './render/view.ts';

/** Shows progress on standard error. Writes nothing before the first event or status. */
export interface Progress {
  onEvent(event: RolloutEvent): void;
  onStatus(status: RolloutStatus): void;
  /** Writes `text` that redraws do not erase, such as a log line. */
  write(text: string): void;
  close(): void;
}

export function showProgress(options: BackendOptions): Progress {
  return isTerminal(process.stderr) ? new LiveView(options) : createLineProgress(options);
}

function createLineProgress(options: BackendOptions): Progress {
  const write = (text: string): boolean => process.stderr.write(text);
  let lastKey: string | undefined;
  return {
    write,
    onEvent(event) {
      for (const line of renderEvent(event, createView(process.stderr, options))) write(`${line}\n`);
    },
    onStatus(status) {
      const { state, progress } = status;
      const key = [state, progress.done, progress.setAside, progress.total].join();
      if (key === lastKey) return;
      lastKey = key;
      const view = createView(process.stderr, options);
      write(`${view.formatTime(view.now)}  ${renderHeadline(status, view)}\n`);
    },
    close() {},
  };
}

import { createLogUpdate } from 'log-update';
import type { RolloutEvent } from '../machines/events.ts';
import type { RolloutStatus } from '../src/control/status.ts';
import type { BackendOptions } from './options.ts';
import { isMilestone, renderEvent } from './render/event.ts';
import { renderFrame } from './render/frame.ts';
import { createView } from './render/view.ts';

const FRAME_INTERVAL_MS = 250;

/** Redraws the status in place, and prints milestone events above it. */
export class LiveView {
  // With `showCursor`, log-update installs no exit hook, and SIGKILL cannot leave the cursor hidden.
  private readonly frame = createLogUpdate(process.stderr, { showCursor: true });
  private readonly timer = setInterval(() => this.drawFrame(), FRAME_INTERVAL_MS).unref();
  private readonly shownRejections = new Set<string>();
  private status?: RolloutStatus;
  private readonly options: BackendOptions;

  constructor(options: BackendOptions) {
    this.options = options;
  }

  onStatus = (status: RolloutStatus): void => {
    const isFirstStatus = !this.status;
    this.status = status;
    if (isFirstStatus) this.drawFrame();
  };

  onEvent = (event: RolloutEvent): void => {
    if (event.type === 'eviction-refused') {
      // Evictions are retried every few seconds, so print each rejection only once.
      const rejectionKey = [event.node, event.pod, event.cause].join();
      if (this.shownRejections.has(rejectionKey)) return;
      this.shownRejections.add(rejectionKey);
    }
    if (isMilestone(event)) this.write(`${renderEvent(event, createView(process.stderr, this.options)).join('\n')}\n`);
  };

  write(text: string): void {
    this.frame.clear();
    process.stderr.write(text);
  }

  close(): void {
    clearInterval(this.timer);
    this.frame.clear();
  }

  private drawFrame(): void {
    if (!this.status) return;
    const view = createView(process.stderr, this.options);
    this.frame(renderFrame(this.status, view, (process.stderr.rows || 24) - 2).join('\n'));
  }
}

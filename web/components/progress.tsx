import type { VNode } from 'preact';
import type { RolloutStatus } from '../../src/control/status.ts';

export function Progress({ progress: { total, done, active, setAside } }: Pick<RolloutStatus, 'progress'>): VNode {
  const segments = Object.entries({
    done,
    draining: active,
    deferred: setAside,
    pending: total - done - active - setAside,
  });
  return (
    <div
      class="progress"
      role="img"
      aria-label={`${done} of ${total} nodes done, ${active} in progress, ${setAside} deferred`}
    >
      {segments.map(
        ([displayState, count]) =>
          count > 0 && <span key={displayState} class={displayState} style={{ flexGrow: count }} />,
      )}
    </div>
  );
}

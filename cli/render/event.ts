import type { RolloutEvent } from '../../machines/events.ts';
import { describeWait, formatBlockerSubject, renderBlockerDetails } from './blocker.ts';
import { formatDuration } from './layout.ts';
import { sanitizeValue } from './printable.ts';
import type { View } from './view.ts';

/** Whether the live view prints `event` permanently. Its status frame covers the other events. */
export function isMilestone(event: RolloutEvent): boolean {
  if (event.type === 'node-phase') return ['done', 'set-aside', 'gone', 'released'].includes(event.phase);
  return ['eviction-refused', 'handover-undone', 'standing-by'].includes(event.type);
}

export function renderEvent(rawEvent: RolloutEvent, view: View): string[] {
  const event = sanitizeValue(rawEvent);
  const line = `${view.colors.dim(view.formatTime(event.at))}  ${describeEvent(event).replaceAll('\n', ' ')}`;
  return event.type === 'blocked' ? [line, ...renderBlockerDetails(event.blocker, view)] : [line];
}

function describeEvent(event: RolloutEvent): string {
  switch (event.type) {
    case 'rollout-state':
      return `${event.rollout} is ${event.state}`;
    case 'node-phase':
      return `${event.node}  ${event.phase}`;
    case 'machine-launched':
      return `launched a machine${event.zone ? ` in ${event.zone}` : ''}`;
    case 'machine-verified':
      return `${event.node}  new node, verified after ${formatDuration(event.bootSeconds)}`;
    case 'machine-terminated':
      return `${event.node ? `${event.node}  ` : ''}terminated machine ${event.machine}`;
    case 'pod-evicted':
      return `${event.node}  evicted ${event.pod}`;
    case 'eviction-refused':
      return `${event.node}  eviction of ${event.pod} rejected [${event.cause}]: ${event.serverMessage}`;
    case 'handover-started':
      return `${event.node}  starting a replacement for ${event.pod} before its eviction`;
    case 'handover-undone':
      return `${event.node}  reverted the handover of ${event.pod}, which keeps running`;
    case 'blocked':
      return `${formatBlockerSubject(event.blocker)}  blocked  [${event.blocker.reason}]`;
    case 'unblocked':
      return `${formatBlockerSubject(event.blocker)}  no longer blocked  [${event.blocker.reason}]`;
    case 'waiting':
      return `waiting  ${describeWait(event.blocker)}`;
    case 'standing-by':
      return `waiting for leader election: another noderoll process (${event.holder}) holds the Lease`;
  }
}

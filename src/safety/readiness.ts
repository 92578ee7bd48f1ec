import { isReady, type Pod } from '../model/pod.ts';
import type { SafetyContext } from './context.ts';

/**
 * Whether `pod` is unready and unlikely to recover on its node, so that its eviction costs no availability. False for a
 * pod that is still starting, or was Ready within `timeouts.reschedule`.
 */
export function isLongFailing({ policy, now, isFaultyNode }: SafetyContext, pod: Pod): boolean {
  if (isReady(pod)) return false;
  if (pod.isCrashLooping || now - pod.unreadySince >= policy.timeouts.reschedule) return true;
  return pod.unreadyReason !== undefined && (!pod.wasReady || isFaultyNode?.(pod.nodeName ?? '') === true);
}

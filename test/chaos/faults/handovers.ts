import { isReady } from '../../../sandbox/kinds.ts';
import type { ChaosTestRun } from '../test-run.ts';

/** Keeps the replacements of single replicas unready. Returns a function that makes them Ready. */
export function blockHandovers({ sandbox }: ChaosTestRun): () => Promise<unknown> {
  const blockedPodUids = new Set<string>();
  sandbox.kubelets.onPod = ({ metadata }) =>
    ['solo', 'lone'].includes(metadata.labels.app) && blockedPodUids.add(metadata.uid) && { startMs: Infinity };
  return () => {
    sandbox.kubelets.onPod = undefined;
    const waiting = sandbox
      .listPods()
      .filter((pod) => blockedPodUids.has(pod.metadata.uid) && !pod.metadata.deletionTimestamp && !isReady(pod));
    return Promise.all(waiting.map((pod) => sandbox.kubelets.set(pod, 'ready')));
  };
}

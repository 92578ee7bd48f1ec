import type { Blocker } from '../../machines/blocker.ts';
import type { ClusterObject } from '../model/object.ts';
import type { Snapshot } from '../model/snapshot.ts';
import type { Api } from './api.ts';

const MAX_MESSAGE_LENGTH = 1024;

/** Creates a Warning Event for the pod and the node of `blocker`, which `kubectl describe` shows. */
export async function createBlockerEvents(
  api: Api,
  snapshot: Snapshot,
  rollout: string,
  blocker: Blocker,
): Promise<void> {
  const [namespace, name = ''] = blocker.pod?.split('/') ?? [];
  const subjects: [string, ClusterObject | undefined][] = [
    ['Pod', snapshot.pods.getByName(name, namespace)],
    ['Node', snapshot.nodes.getByName(blocker.node ?? '')],
  ];
  const messageParts = [`Rollout ${rollout}: ${blocker.message}`, blocker.serverMessage, blocker.fix];
  const requests = subjects.map(
    ([kind, subject]) =>
      subject &&
      api.post(`/api/v1/namespaces/${subject.namespace || 'default'}/events`, {
        metadata: { generateName: `${subject.name.slice(0, 200)}-` },
        involvedObject: { apiVersion: 'v1', kind, name: subject.name, namespace: subject.namespace, uid: subject.uid },
        type: 'Warning',
        reason: blocker.reason.replace(/(?:^|-)(.)/g, (_, letter: string) => letter.toUpperCase()),
        message: messageParts.filter(Boolean).join(' ').slice(0, MAX_MESSAGE_LENGTH),
        source: { component: 'noderoll' },
        reportingComponent: 'noderoll',
        firstTimestamp: blocker.since,
        lastTimestamp: blocker.since,
        count: 1,
      }),
  );
  await Promise.all(requests);
}

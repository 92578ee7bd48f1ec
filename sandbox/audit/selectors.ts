import { getObjectName, type Manifest } from '../kinds.ts';
import type { Subject } from './availability.ts';
import type { Workload } from './workloads.ts';

/** A Service that selects on one of these has one possible endpoint, which no rollout can keep available. */
const POD_IDENTITY_LABELS = ['statefulset.kubernetes.io/pod-name', 'apps.kubernetes.io/pod-index'];

const formatLabelKey = (namespace: string, label: [string, unknown]): string => `${namespace}/${label.join('=')}`;

/** Whether a label selector, such as a PDB's, matches `pod`. An absent one matches nothing. */
export function matchesSelector(selector: Manifest | undefined, pod: Manifest): boolean {
  if (!selector) return false;
  const labels: Record<string, string> = pod.metadata.labels ?? {};
  const matchesExpression = ({ key, operator, values }: Manifest): boolean =>
    (values ? values.includes(labels[key]) : Object.hasOwn(labels, key)) === ['In', 'Exists'].includes(operator);
  return (
    Object.entries(selector.matchLabels ?? {}).every(([key, value]) => labels[key] === value) &&
    (selector.matchExpressions ?? []).every(matchesExpression)
  );
}

/** The Services that the auditor checks, indexed by one label of each selector. */
export class ServiceIndex {
  private readonly servicesByLabel = new Map<string, Map<string, Manifest>>();

  add(service: Manifest): void {
    const key = findIndexKey(service);
    if (!key) return;
    const services = this.servicesByLabel.get(key) ?? new Map<string, Manifest>();
    this.servicesByLabel.set(key, services.set(service.metadata.uid, service));
  }

  remove(service: Manifest): void {
    this.servicesByLabel.get(findIndexKey(service) ?? '')?.delete(service.metadata.uid);
  }

  findServices(pod: Manifest): Manifest[] {
    return Object.entries(pod.metadata.labels ?? {})
      .flatMap((label) => [
        ...(this.servicesByLabel.get(formatLabelKey(pod.metadata.namespace, label))?.values() ?? []),
      ])
      .filter(({ spec }) => matchesSelector({ matchLabels: spec.selector }, pod));
  }
}

function findIndexKey({ metadata, spec }: Manifest): string | undefined {
  const [label] = Object.entries(spec.selector ?? {});
  if (!label || spec.type === 'ExternalName') return undefined;
  return POD_IDENTITY_LABELS.some((key) => key in spec.selector)
    ? undefined
    : formatLabelKey(metadata.namespace, label);
}

/**
 * Returns the subjects of a serving pod, given the Services that select it. A DaemonSet counts only behind a PDB or a Service
 * with a cluster IP: a headless Service on a DaemonSet lists scrape targets.
 */
export function getSubjects(workload: Workload, services: Manifest[], hasPdb: () => boolean): Subject[] {
  const isDaemonSet = workload.kind === 'DaemonSet';
  const auditedServices = services.filter(({ spec }) => !isDaemonSet || spec.clusterIP !== 'None');
  if (isDaemonSet && auditedServices.length === 0 && !hasPdb()) return [];
  return [workload, ...auditedServices.map((service) => ({ kind: 'Service', name: getObjectName(service) }))];
}

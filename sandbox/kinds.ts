/** A Kubernetes object as JSON. The API server checks its shape. */
export interface Manifest {
  // biome-ignore lint/suspicious/noExplicitAny: the sandbox reads and writes objects of every kind
  [field: string]: any;
}

const defineNamespacedKind = (apiVersion: string, plural: string) => ({ apiVersion, plural, namespaced: true });
const defineClusterKind = (apiVersion: string, plural: string) => ({ apiVersion, plural, namespaced: false });

/** In deletion order: admission and controller kinds precede the kinds that they guard or create. */
export const KINDS = {
  ValidatingWebhookConfiguration: defineClusterKind(
    'admissionregistration.k8s.io/v1',
    'validatingwebhookconfigurations',
  ),
  MutatingWebhookConfiguration: defineClusterKind('admissionregistration.k8s.io/v1', 'mutatingwebhookconfigurations'),
  ValidatingAdmissionPolicyBinding: defineClusterKind(
    'admissionregistration.k8s.io/v1',
    'validatingadmissionpolicybindings',
  ),
  ValidatingAdmissionPolicy: defineClusterKind('admissionregistration.k8s.io/v1', 'validatingadmissionpolicies'),
  CustomResourceDefinition: defineClusterKind('apiextensions.k8s.io/v1', 'customresourcedefinitions'),
  HorizontalPodAutoscaler: defineNamespacedKind('autoscaling/v2', 'horizontalpodautoscalers'),
  PodDisruptionBudget: defineNamespacedKind('policy/v1', 'poddisruptionbudgets'),
  Service: defineNamespacedKind('v1', 'services'),
  Deployment: defineNamespacedKind('apps/v1', 'deployments'),
  StatefulSet: defineNamespacedKind('apps/v1', 'statefulsets'),
  DaemonSet: defineNamespacedKind('apps/v1', 'daemonsets'),
  ReplicaSet: defineNamespacedKind('apps/v1', 'replicasets'),
  ReplicationController: defineNamespacedKind('v1', 'replicationcontrollers'),
  CronJob: defineNamespacedKind('batch/v1', 'cronjobs'),
  Job: defineNamespacedKind('batch/v1', 'jobs'),
  Pod: defineNamespacedKind('v1', 'pods'),
  Node: defineClusterKind('v1', 'nodes'),
  ControllerRevision: defineNamespacedKind('apps/v1', 'controllerrevisions'),
  EndpointSlice: defineNamespacedKind('discovery.k8s.io/v1', 'endpointslices'),
  NetworkPolicy: defineNamespacedKind('networking.k8s.io/v1', 'networkpolicies'),
  Ingress: defineNamespacedKind('networking.k8s.io/v1', 'ingresses'),
  PersistentVolumeClaim: defineNamespacedKind('v1', 'persistentvolumeclaims'),
  PersistentVolume: defineClusterKind('v1', 'persistentvolumes'),
  VolumeAttachment: defineClusterKind('storage.k8s.io/v1', 'volumeattachments'),
  StorageClass: defineClusterKind('storage.k8s.io/v1', 'storageclasses'),
  CSINode: defineClusterKind('storage.k8s.io/v1', 'csinodes'),
  PriorityClass: defineClusterKind('scheduling.k8s.io/v1', 'priorityclasses'),
  RuntimeClass: defineClusterKind('node.k8s.io/v1', 'runtimeclasses'),
  ResourceQuota: defineNamespacedKind('v1', 'resourcequotas'),
  LimitRange: defineNamespacedKind('v1', 'limitranges'),
  ConfigMap: defineNamespacedKind('v1', 'configmaps'),
  Secret: defineNamespacedKind('v1', 'secrets'),
  Lease: defineNamespacedKind('coordination.k8s.io/v1', 'leases'),
  ServiceAccount: defineNamespacedKind('v1', 'serviceaccounts'),
  RoleBinding: defineNamespacedKind('rbac.authorization.k8s.io/v1', 'rolebindings'),
  Role: defineNamespacedKind('rbac.authorization.k8s.io/v1', 'roles'),
  ClusterRoleBinding: defineClusterKind('rbac.authorization.k8s.io/v1', 'clusterrolebindings'),
  ClusterRole: defineClusterKind('rbac.authorization.k8s.io/v1', 'clusterroles'),
  Event: defineNamespacedKind('v1', 'events'),
  Namespace: defineClusterKind('v1', 'namespaces'),
};

export type Kind = keyof typeof KINDS;

/** A `kind` that is not in `KINDS` is assumed to be a namespaced custom resource with a regular plural. */
export function getCollectionPath(kind: string, namespace?: string, customApiVersion = ''): string {
  const definition = KINDS[kind as Kind] ?? defineNamespacedKind(customApiVersion, `${kind.toLowerCase()}s`);
  const root = definition.apiVersion === 'v1' ? '/api/v1' : `/apis/${definition.apiVersion}`;
  return `${root}${definition.namespaced && namespace ? `/namespaces/${namespace}` : ''}/${definition.plural}`;
}

/** `name` is `namespace/name`, or a bare name in `default`. */
export function getObjectPath(kind: Kind, name: string): string {
  const [namespace, localName] = name.includes('/') ? name.split('/') : ['default', name];
  return `${getCollectionPath(kind, namespace)}/${localName}`;
}

export function getObjectName({ metadata }: Manifest): string {
  return metadata.namespace ? `${metadata.namespace}/${metadata.name}` : metadata.name;
}

export function isReady(podOrNode: Manifest): boolean {
  return (
    podOrNode.status?.conditions?.some(
      (condition: Manifest) => condition.type === 'Ready' && condition.status === 'True',
    ) ?? false
  );
}

/** Whether `node` is Ready and its initial `not-ready` taint has been removed. */
export function isUsable(node: Manifest): boolean {
  return isReady(node) && !node.spec.taints?.some((taint: Manifest) => taint.key === 'node.kubernetes.io/not-ready');
}

export function isFinished(pod: Manifest): boolean {
  return pod.status?.phase === 'Succeeded' || pod.status?.phase === 'Failed';
}

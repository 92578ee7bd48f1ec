import type { Manifest } from './kinds.ts';
import { BEHAVIOUR_PREFIX, type PodBehaviour } from './kubelets.ts';

/** Names are `namespace/name`, or bare for `default`. Pods get the label `app=name`. */
export interface PodOptions extends Partial<PodBehaviour> {
  /** Default `100m`. */
  cpu?: string;
  labels?: Record<string, string>;
  annotations?: Record<string, string>;
  /** Requires the replicas to be on different nodes. */
  apart?: boolean;
  /** The name of a PersistentVolumeClaim to mount. */
  claim?: string;
  /** Merged into the pod's spec, its container, and the object's metadata. */
  podSpec?: Manifest;
  container?: Manifest;
  metadata?: Manifest;
}

export interface WorkloadOptions extends PodOptions {
  /** Default: as many as `on` names, or 1. */
  replicas?: number;
  /** The node of each initial replica. The scheduler places their replacements. */
  on?: string[];
  /** Merged into the workload's spec. */
  spec?: Manifest;
}

function createMetadata(name: string, overrides?: Manifest): Manifest {
  const [namespace, localName] = name.includes('/') ? name.split('/') : ['default', name];
  return { namespace, name: localName, ...overrides };
}

const createAppLabels = (name: string): { app: string } => ({ app: createMetadata(name).name });

function createPodTemplate(name: string, options: PodOptions): Manifest {
  const behaviour = (['startMs', 'stopMs', 'runMs', 'crashAfterMs', 'imagePullError'] as const)
    .filter((key) => options[key] !== undefined)
    .map((key) => [BEHAVIOUR_PREFIX + key, String(options[key])]);
  const antiAffinityTerms = [
    { topologyKey: 'kubernetes.io/hostname', labelSelector: { matchLabels: createAppLabels(name) } },
  ];
  const container = {
    name: 'main',
    image: `registry.example/${createAppLabels(name).app}:1`,
    resources: { requests: { cpu: options.cpu ?? '100m' } },
    volumeMounts: options.claim ? [{ name: 'data', mountPath: '/data' }] : undefined,
    ...options.container,
  };
  return {
    metadata: {
      labels: { ...createAppLabels(name), ...options.labels },
      annotations: { ...Object.fromEntries(behaviour), ...options.annotations },
    },
    spec: {
      containers: [container],
      affinity: options.apart
        ? { podAntiAffinity: { requiredDuringSchedulingIgnoredDuringExecution: antiAffinityTerms } }
        : undefined,
      volumes: options.claim ? [{ name: 'data', persistentVolumeClaim: { claimName: options.claim } }] : undefined,
      ...options.podSpec,
    },
  };
}

/** `on` is not a Kubernetes field: `Sandbox.apply` removes it. */
function createWorkload(kind: string, name: string, options: WorkloadOptions, spec: Manifest): Manifest {
  const common = { selector: { matchLabels: createAppLabels(name) }, template: createPodTemplate(name, options) };
  return {
    kind,
    metadata: createMetadata(name, options.metadata),
    spec: { ...common, ...spec, ...options.spec },
    on: options.on,
  };
}

const getReplicaSpec = (options: WorkloadOptions): Manifest => ({
  replicas: options.replicas ?? options.on?.length ?? 1,
});

export function createDeployment(name: string, options: WorkloadOptions = {}): Manifest {
  return createWorkload('Deployment', name, options, getReplicaSpec(options));
}

export function createReplicaSet(name: string, options: WorkloadOptions = {}): Manifest {
  return createWorkload('ReplicaSet', name, options, getReplicaSpec(options));
}

export function createStatefulSet(name: string, options: WorkloadOptions = {}): Manifest {
  return createWorkload('StatefulSet', name, options, {
    ...getReplicaSpec(options),
    serviceName: createAppLabels(name).app,
  });
}

export function createDaemonSet(name: string, options: WorkloadOptions = {}): Manifest {
  return createWorkload('DaemonSet', name, options, {});
}

/** The pod never completes unless `runMs` is set. */
export function createJob(name: string, options: WorkloadOptions = {}): Manifest {
  const podSpec = { restartPolicy: 'Never', ...options.podSpec };
  return createWorkload('Job', name, { ...options, podSpec }, { selector: undefined });
}

export function createPod(name: string, options: PodOptions & { on?: string } = {}): Manifest {
  const { metadata, spec } = createPodTemplate(name, options);
  return {
    kind: 'Pod',
    metadata: createMetadata(name, { ...metadata, ...options.metadata }),
    spec: { nodeName: options.on, ...spec },
  };
}

/** Selects `app=name`, unless `spec` has a selector. */
export function createPdb(name: string, spec: Manifest): Manifest {
  return {
    kind: 'PodDisruptionBudget',
    metadata: createMetadata(name),
    spec: { selector: { matchLabels: createAppLabels(name) }, ...spec },
  };
}

export function createService(name: string, spec: Manifest = {}): Manifest {
  return {
    kind: 'Service',
    metadata: createMetadata(name),
    spec: { selector: createAppLabels(name), ports: [{ port: 80 }], ...spec },
  };
}

export function createNamespace(name: string): Manifest {
  return { kind: 'Namespace', metadata: { name } };
}

/** Returns a bound claim and volume: a local volume on `node`, or else a CSI volume, restricted to `zone` if set. */
export function createVolume(
  name: string,
  options: { zone?: string; node?: string; accessMode?: string } = {},
): Manifest[] {
  const claim = createMetadata(name);
  const volumeName = `pv-${claim.namespace}-${claim.name}`;
  const common = { accessModes: [options.accessMode ?? 'ReadWriteOnce'], storageClassName: '' };
  const topologyValue = options.node ?? options.zone;
  const key = options.node ? 'kubernetes.io/hostname' : 'topology.kubernetes.io/zone';
  const terms = [{ matchExpressions: [{ key, operator: 'In', values: [topologyValue] }] }];
  const source = options.node
    ? { local: { path: '/mnt/data' } }
    : { csi: { driver: 'disk.sandbox.test', volumeHandle: volumeName } };
  const nodeAffinity = topologyValue && { required: { nodeSelectorTerms: terms } };
  return [
    {
      kind: 'PersistentVolume',
      metadata: { name: volumeName },
      spec: { ...common, ...source, nodeAffinity, capacity: { storage: '1Gi' } },
    },
    {
      kind: 'PersistentVolumeClaim',
      metadata: claim,
      spec: { ...common, volumeName, resources: { requests: { storage: '1Gi' } } },
    },
  ];
}

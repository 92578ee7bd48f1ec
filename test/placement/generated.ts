import * as fc from 'fast-check';
import { HOSTNAME, ZONE } from '../../src/model/well-known-keys.ts';
import { createRawNode, createRawPod, createRawStorage } from '../support/snapshot.ts';
import {
  CORDON,
  createInExpression,
  createNodeAffinity,
  createPodAffinity,
  createPodAntiAffinity,
  createVolumeNodeAffinity,
  TERMINATING,
} from './terms.ts';

// Every choice is drawn from a few values, so that pods and nodes often collide. All of it passes API validation.

const oneOf = fc.constantFrom;
const optional = <T>(percent: number, value: fc.Arbitrary<T>) =>
  fc.oneof({ weight: 100 - percent, arbitrary: fc.constant(undefined) }, { weight: percent, arbitrary: value });
const arrayOf = <T>(value: fc.Arbitrary<T>, minLength: number, maxLength: number) =>
  fc.array(value, { minLength, maxLength, size: 'max' });
/** A record with no undefined fields. */
const createRecord = (fields: Record<string, fc.Arbitrary<unknown>>): fc.Arbitrary<any> =>
  fc.record(fields).map((record) => JSON.parse(JSON.stringify(record)));

export const NODE_NAMES = ['n0', 'n1', 'n2', 'n3', 'n4', 'n5'];
export const NAMESPACES = [
  { metadata: { name: 'red', labels: { team: 'red' } } },
  { metadata: { name: 'blue', labels: { team: 'blue' } } },
];
const GPU = 'example.com/gpu';
const OLD_ZONE = 'failure-domain.beta.kubernetes.io/zone';

const nodeName = oneOf(...NODE_NAMES);
const zone = oneOf('a', 'b', 'c');
const app = oneOf('web', 'web', 'db', 'cache');
const topologyKey = oneOf(HOSTNAME, HOSTNAME, ZONE, ZONE, 'disk');
const effect = oneOf('NoSchedule', 'NoExecute', 'PreferNoSchedule');

export const nodeOptions = createRecord({
  zone: optional(90, zone),
  labels: createRecord({ disk: optional(80, oneOf('ssd', 'hdd')), cores: optional(70, oneOf('4', '16', 'many')) }),
  allocatable: createRecord({
    cpu: oneOf('2', '3900m', '8'),
    memory: oneOf('4Gi', '8G'),
    pods: oneOf('3', '110', '110', '110', '110'),
    [GPU]: optional(40, oneOf('1', '2')),
  }),
  taints: optional(20, arrayOf(createRecord({ key: oneOf('team', 'spot'), value: optional(60, app), effect }), 1, 1)),
  unschedulable: optional(12, fc.constant(true)),
}).map((node) => (node.unschedulable ? { ...node, taints: [...(node.taints ?? []), CORDON] } : node));

const nodeRequirement = fc.oneof(
  createRecord({ key: oneOf(ZONE), operator: oneOf('In', 'NotIn'), values: arrayOf(zone, 1, 2) }),
  createRecord({ key: oneOf('disk', 'cores'), operator: oneOf('Exists', 'DoesNotExist') }),
  createRecord({ key: oneOf('cores'), operator: oneOf('Gt', 'Lt'), values: oneOf(['4'], ['8']) }),
);
const nodeTerm = createRecord({
  matchExpressions: optional(85, arrayOf(nodeRequirement, 1, 2)),
  matchFields: optional(
    25,
    arrayOf(
      createRecord({ key: oneOf('metadata.name'), operator: oneOf('In', 'NotIn'), values: arrayOf(nodeName, 1, 1) }),
      1,
      1,
    ),
  ),
});

const byApp = createRecord({ matchLabels: createRecord({ app }) });
const labelSelector = fc.oneof(
  { weight: 10, arbitrary: byApp },
  {
    weight: 4,
    arbitrary: createRecord({
      matchExpressions: arrayOf(
        createRecord({ key: oneOf('app'), operator: oneOf('In', 'In', 'NotIn'), values: arrayOf(app, 1, 2) }),
        1,
        2,
      ),
    }),
  },
  {
    weight: 2,
    arbitrary: createRecord({
      matchExpressions: arrayOf(createRecord({ key: oneOf('app'), operator: oneOf('Exists', 'DoesNotExist') }), 1, 1),
    }),
  },
  { weight: 2, arbitrary: oneOf({}, undefined) },
);
/** Label keys are invalid on a term with no selector. */
const withLabelKeys = (fields: Record<string, fc.Arbitrary<unknown>>, keys: fc.Arbitrary<object>) =>
  fc
    .tuple(createRecord({ topologyKey, labelSelector, ...fields }), optional(25, keys))
    .map(([term, overrides]) => (term.labelSelector ? { ...term, ...overrides } : term));

const podTerm = withLabelKeys(
  {
    namespaces: optional(20, oneOf(['red'], ['blue'], ['red', 'blue'])),
    namespaceSelector: optional(20, oneOf({}, { matchLabels: { team: 'red' } }, { matchLabels: { team: 'blue' } })),
  },
  oneOf({ matchLabelKeys: ['hash'] }, { mismatchLabelKeys: ['hash'] }),
);

const constraint = withLabelKeys(
  {
    maxSkew: oneOf(1, 1, 1, 2),
    whenUnsatisfiable: oneOf('DoNotSchedule'),
    minDomains: optional(25, oneOf(2, 3, 6)),
    nodeAffinityPolicy: optional(40, oneOf('Honor', 'Ignore')),
    nodeTaintsPolicy: optional(40, oneOf('Honor', 'Ignore')),
  },
  oneOf({ matchLabelKeys: ['hash'] }),
);

const requests = createRecord({
  cpu: optional(60, oneOf('0', '100m', '0.5', '1')),
  memory: optional(50, oneOf('256Mi', '1G', '2Gi')),
});
const container = (name: string, overrides = {}) =>
  createRecord({
    name: oneOf(name),
    image: oneOf('app'),
    resources: createRecord({ requests, limits: optional(6, oneOf({ [GPU]: '1' })) }),
    ...overrides,
  });
const ports = arrayOf(
  createRecord({
    containerPort: oneOf(80),
    hostPort: oneOf(80, 80, 443),
    protocol: optional(40, oneOf('TCP', 'UDP')),
    hostIP: optional(40, oneOf('127.0.0.1', '127.0.0.2')),
  }),
  1,
  1,
);
const restartPolicy = optional(50, oneOf('Always'));

const toleration = fc.oneof(
  createRecord({ key: oneOf('team', 'spot'), value: optional(70, app), effect: optional(50, effect) }),
  createRecord({
    key: optional(70, oneOf('team', 'spot', CORDON.key)),
    operator: oneOf('Exists'),
    effect: optional(40, effect),
  }),
);

function podFields(antiAffinityPercent: number) {
  const affinities = fc.tuple(
    optional(
      20,
      arrayOf(nodeTerm, 1, 2).map((terms) => createNodeAffinity(...terms)),
    ),
    optional(
      20,
      arrayOf(podTerm, 1, 2).map((terms) => createPodAffinity(...terms)),
    ),
    optional(
      antiAffinityPercent,
      arrayOf(podTerm, 1, 2).map((terms) => createPodAntiAffinity(...terms)),
    ),
  );
  return {
    namespace: oneOf('red', 'red', 'red', 'blue'),
    labels: createRecord({ app: optional(95, app), hash: optional(80, oneOf('v1', 'v2')) }),
    containers: fc.tuple(container('main', { ports: optional(25, ports) })),
    initContainers: optional(
      15,
      fc.tuple(
        container('first', { restartPolicy }),
        container('second', { restartPolicy, ports: optional(30, ports) }),
      ),
    ),
    resources: optional(4, oneOf({ requests: { cpu: '3' } })),
    runtimeClassName: optional(8, oneOf('sandboxed')),
    nodeSelector: optional(10, oneOf({ disk: 'ssd' }, { [ZONE]: 'a' })),
    affinity: affinities.map((parts) => Object.assign({}, ...parts)),
    tolerations: optional(40, arrayOf(toleration, 1, 2)),
    topologySpreadConstraints: optional(
      45,
      fc.uniqueArray(constraint, { minLength: 1, maxLength: 2, selector: (one) => one.topologyKey }),
    ),
    volume: optional(15, oneOf(0, 1, 2, 3)),
  };
}

const SHRINKING = { containerStatuses: [{ name: 'main', resources: { requests: { cpu: '1500m' } } }] };

export const pendingPodOptions = createRecord(podFields(25));
const boundPodOptions = createRecord({
  ...podFields(8),
  nodeName,
  metadata: optional(12, oneOf(TERMINATING)),
  status: optional(15, oneOf<object[]>({ phase: 'Succeeded' }, { phase: 'Failed' }, SHRINKING)),
});

const volumeOptions = createRecord({
  accessModes: oneOf(['ReadWriteOnce'], ['ReadWriteOnce'], ['ReadWriteOncePod']),
  labels: optional(
    35,
    fc.dictionary(oneOf(ZONE, OLD_ZONE), oneOf('a', 'b', 'a__c'), { minKeys: 1, maxKeys: 1, noNullPrototype: true }),
  ),
  nodeAffinity: optional(
    60,
    fc
      .oneof(
        nodeRequirement,
        nodeName.map((name) => createInExpression(HOSTNAME, name)),
      )
      .map((one) => createVolumeNodeAffinity(one).nodeAffinity),
  ),
});

/** Volume 3 never exists, and the others have claims only in the namespace red. */
export function buildPod(name: string, { volume, ...options }: any, prefix = 'c') {
  return createRawPod(name, { ...options, claims: volume === undefined ? undefined : [`${prefix}-data-${volume}`] });
}

export const clusterOptions = fc.record({
  nodes: arrayOf(nodeOptions, 3, NODE_NAMES.length),
  boundPods: arrayOf(boundPodOptions, 0, 24),
  volumes: arrayOf(volumeOptions, 3, 3),
  pendingPods: arrayOf(pendingPodOptions, 20, 20),
});

export type ClusterOptions = typeof clusterOptions extends fc.Arbitrary<infer T> ? T : never;

/** Returns raw objects. `prefix` makes the volume names unique to this cluster. */
export function buildCluster({ nodes, boundPods, volumes, pendingPods }: ClusterOptions, prefix = 'c') {
  const storage = volumes.map((options, index) =>
    createRawStorage(`${prefix}-data-${index}`, { ...options, namespace: 'red' }),
  );
  const onKnownNode = (options: any) => ({
    ...options,
    nodeName: NODE_NAMES[NODE_NAMES.indexOf(options.nodeName) % nodes.length],
  });
  return {
    cluster: {
      namespaces: NAMESPACES,
      nodes: nodes.map((options, index) => createRawNode(NODE_NAMES[index]!, options)),
      pods: boundPods.map((options, index) => buildPod(`old-${index}`, onKnownNode(options), prefix)),
      persistentvolumes: storage.flatMap((one) => one.persistentvolumes),
      persistentvolumeclaims: storage.flatMap((one) => one.persistentvolumeclaims),
    },
    pendingPods: pendingPods.map((options, index) => buildPod(`new-${index}`, options, prefix)),
  };
}

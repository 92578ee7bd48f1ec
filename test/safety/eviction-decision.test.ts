import { expect, test } from 'vitest';
import { MANAGED_ANNOTATIONS } from '../../src/model/well-known-keys.ts';
import type { SafetyContext } from '../../src/safety/context.ts';
import { DisruptionTracker } from '../../src/safety/disruption-tracker.ts';
import { planDrain } from '../../src/safety/drain-plan.ts';
import { findTerminationBlockers } from '../../src/safety/node-bound-pods.ts';
import { parseDrainPolicy } from '../../src/spec/parse.ts';
import { buildTestSnapshot, createRawNode, createRawPod, createRawStorage } from '../support/snapshot.ts';

const createMetadata = (name: string) => ({ name, namespace: 'default', uid: name });
const ownedBy = (kind: string, name: string) => ({
  ownerReferences: [{ apiVersion: 'apps/v1', kind, name, uid: name, controller: true }],
});
const labels = { app: 'web', 'pod-template-hash': '1' };
const hashSelector = { matchLabels: labels };
const strategy = { type: 'RollingUpdate', rollingUpdate: { maxSurge: '25%' } };

/**
 * `old` runs the pod `target` of the Deployment `web`, and `new` runs its other replicas. `pod` and `otherPods` override
 * their options. Unlisted options are raw objects by resource name.
 */
function createContext(options: any): SafetyContext {
  const { replicas = 1, spec, pod, otherPods = [], extraPods = [], settings, ...rest } = options;
  const { preservesDisks = false, reservations = [], now = 1000, trackerOptions, ...objects } = rest;
  const createReplica = (name: string, overrides: any) =>
    createRawPod(name, { labels, metadata: ownedBy('ReplicaSet', 'web-1'), ...overrides });
  const otherReplicas = Array.from({ length: replicas - 1 }, (_, index) =>
    createReplica(`other-${index}`, { nodeName: 'new', ...otherPods[index] }),
  );
  const snapshot = buildTestSnapshot({
    nodes: [createRawNode('old', { unschedulable: true }), createRawNode('new')],
    deployments: [{ metadata: createMetadata('web'), spec: { replicas, strategy, ...spec } }],
    replicasets: [{ metadata: { ...createMetadata('web-1'), ...ownedBy('Deployment', 'web') }, spec: { replicas } }],
    pods: [createReplica('target', { nodeName: 'old', ...pod }), ...otherReplicas, ...extraPods],
    ...objects,
  });
  const tracker = new DisruptionTracker(snapshot, reservations, now, trackerOptions);
  const policy = parseDrainPolicy(settings);
  return { snapshot, tracker, policy, now, startedAt: now, preservesDisks, wasDown: () => false };
}

/** Returns the moves and the condition reasons of one drain pass over `old`. */
function getOutcome(options: any) {
  const safety = createContext(options);
  const { nodes } = safety.snapshot;
  const { moves, blockers, waits, unschedulable } = planDrain(safety, nodes.getByName('old')!, {
    placementMode: 'elsewhere',
    reservations: [],
    getNodeTiers: () => [[nodes.getByName('new')!]],
    isIgnored: () => false,
    getBackoff: () => undefined,
  });
  return [
    ...moves.map(({ method, gracePeriodSeconds: seconds }) =>
      seconds === undefined ? method : `${method} in ${seconds}s`,
    ),
    ...[...blockers, ...waits, ...unschedulable].map(({ reason }) => reason),
  ].join();
}

function createReservation(pod: string, fields: object) {
  const workload = { uid: 'web', kind: 'Deployment', namespace: 'default', name: 'web', builtIn: true };
  return { workload, pod, uid: `pods/default/${pod}`, node: 'new', reservedAt: 0, deadline: 0, ...fields };
}

function createBudgets(...specs: any[]) {
  const status = { currentHealthy: 1, desiredHealthy: 1, expectedPods: 1, disruptionsAllowed: 0 };
  const selector = { matchLabels: { app: 'web' } };
  return {
    poddisruptionbudgets: specs.map((spec, index) => ({
      metadata: createMetadata(`p${index}`),
      spec: { selector, ...spec },
      status,
    })),
  };
}
const createClaim = (options?: any) => ({ ...createRawStorage('data', options), pod: { claims: ['data'] } });
const quota = {
  metadata: createMetadata('q'),
  spec: { hard: { pods: '1' } },
  status: { hard: { pods: '1' }, used: { pods: '1' } },
};

test.each([
  ['no restriction', 'handover', {}],
  ['a ReadWriteMany claim', 'handover', createClaim({ accessModes: ['ReadWriteMany'] })],
  ['minAvailable: 1', 'handover', createBudgets({ minAvailable: 1 })],
  ['the Recreate strategy', 'single-replica', { spec: { strategy: { type: 'Recreate' } } }],
  ['a surge of 0%', 'single-replica', { spec: { strategy: { ...strategy, rollingUpdate: { maxSurge: '0%' } } } }],
  ['handover: false', 'single-replica', { settings: { workloads: [{ handover: false }] } }],
  ['no hash label', 'single-replica', { pod: { labels: { app: 'web' } } }],
  ['a ReadWriteOnce claim', 'single-replica', createClaim()],
  [
    'a Service on the hash',
    'handover-selector',
    { services: [{ metadata: createMetadata('s'), spec: { selector: labels } }] },
  ],
  ['a PDB on the hash', 'handover-selector', createBudgets({ minAvailable: 1, selector: hashSelector })],
  [
    'a NetworkPolicy on the hash',
    'handover-selector',
    { networkpolicies: [{ metadata: createMetadata('n'), spec: { podSelector: hashSelector } }] },
  ],
  ['an exhausted quota', 'handover-quota', { resourcequotas: [quota] }],
  ['maxUnavailable: 0', 'pdb-exhausted', createBudgets({ maxUnavailable: 0 })],
  ['minAvailable: 100%', 'pdb-exhausted', createBudgets({ minAvailable: '100%' })],
  ['minAvailable above its replicas', 'pdb-exhausted', createBudgets({ minAvailable: 2 })],
])('a single replica with %s: %s', (_description, expected, cluster) => {
  expect(getOutcome(cluster)).toBe(expected);
});

test('a single replica whose kind runs no second copy blocks its node', () => {
  const statefulsets = [{ metadata: createMetadata('db'), spec: { replicas: 1 } }];
  expect(getOutcome({ statefulsets, pod: { metadata: ownedBy('StatefulSet', 'db') } })).toBe('single-replica');
});

test('a replacement is not evicted before minReadySeconds while the reservation that it replaces is open', () => {
  const conditions = [{ type: 'Ready', status: 'True', lastTransitionTime: new Date(100_000).toISOString() }];
  const cluster = {
    replicas: 8,
    spec: { minReadySeconds: 30 },
    pod: { status: { conditions } },
    reservations: [createReservation('deleted', { phase: 'evicted', baselineReplicas: 8 })],
  };
  expect([110_000, 140_000].map((now) => getOutcome({ ...cluster, now }))).toEqual(['pace', 'evict']);
});

const RECREATE = { spec: { strategy: { type: 'Recreate' } } };
const UNREACHABLE = {
  ...RECREATE,
  nodes: [{ ...createRawNode('old'), status: {} }, createRawNode('new')],
  pod: { status: { conditions: [] } },
};
const HOST_DIRECTORY = {
  volumes: [{ name: 'data', hostPath: { path: '/data' } }],
  containers: [{ name: 'main', volumeMounts: [{ name: 'data' }] }],
};

test.each([
  ['a restart', 'downtime', 'default/web', 'single-replica', RECREATE],
  ['a replica on an unreachable node', 'downtime', 'default/web', 'single-replica', UNREACHABLE],
  ['a pod with no owner', 'unmanagedPods', 'default/target', 'unmanaged-pod', { pod: { metadata: {} } }],
  [
    'a local volume',
    'localVolumes',
    'default/data',
    'local-volume',
    { replicas: 2, ...createClaim({ local: { path: '/d' } }) },
  ],
  ['a host directory', 'localVolumes', 'default/web', 'local-volume', { replicas: 2, pod: HOST_DIRECTORY }],
])('%s blocks the node until allow.%s names %s', (_description, key, name, reason, cluster) => {
  const allowlists = [false, ['default/another', 'elsewhere/*'], [name], ['default/*'], true];
  const outcomes = allowlists.map((allowlist) => getOutcome({ ...cluster, settings: { allow: { [key]: allowlist } } }));
  expect(outcomes).toEqual([reason, reason, 'evict', 'evict', 'evict']);
});

test('data on a machine that is upgraded in place does not need allow.localVolumes', () => {
  expect(getOutcome({ replicas: 2, pod: HOST_DIRECTORY, preservesDisks: true })).toBe('evict');
});

test('a grace period of 0 is sent only for the pods that allow.immediateDeletion names', () => {
  const createSettings = (name: string) => ({ drain: { gracePeriodSeconds: 0 }, allow: { immediateDeletion: [name] } });
  expect(getOutcome({ replicas: 2, settings: createSettings('default/web') })).toBe('evict in 0s');
  expect(getOutcome({ replicas: 2, settings: createSettings('default/another') })).toBe('evict in 1s');
  expect(getOutcome({ replicas: 2, pod: { terminationGracePeriodSeconds: 0 } })).toBe('evict in 1s');
});

test('a pod that fits nowhere else is not moved', () => {
  expect(getOutcome({ replicas: 2, pod: { requests: { cpu: '4' } } })).toBe('evict');
  expect(getOutcome({ replicas: 2, pod: { requests: { cpu: '5' } } })).toBe('no-room');
  expect(getOutcome({ pod: { requests: { cpu: '5' } } })).toBe('no-room');
});

test('no replica moves while its own controller may be deleting others', () => {
  const replicaSet = {
    metadata: { ...createMetadata('web-1'), ...ownedBy('Deployment', 'web') },
    spec: { replicas: 3 },
  };
  const withStatus = (replicas: number) => ({ replicas: 3, replicasets: [{ ...replicaSet, status: { replicas } }] });
  expect([getOutcome(withStatus(3)), getOutcome(withStatus(4))]).toEqual(['evict', 'pace']);
});

test('a replica beyond the desired count is no survivor', () => {
  expect(getOutcome({ replicas: 2, spec: { replicas: 1 } })).toBe('pace');
});

test('a pod under two PDBs blocks its node', () => {
  expect(getOutcome({ replicas: 2, ...createBudgets({ minAvailable: 1 }, { minAvailable: 1 }) })).toBe('pdb-overlap');
});

const NOW = 3_600_000;
const toTimestamp = (ageMs: number) => new Date(NOW - ageMs).toISOString();
/** A pod that started `startAgeMs` ago, and whose Ready condition turned False `unreadyMs` ago. */
const createUnreadyPod = (startAgeMs: number, unreadyMs: number, waitingReason?: string) => ({
  status: {
    startTime: toTimestamp(startAgeMs),
    conditions: [{ type: 'Ready', status: 'False', lastTransitionTime: toTimestamp(unreadyMs) }],
    containerStatuses: waitingReason && [{ name: 'main', state: { waiting: { reason: waitingReason } } }],
  },
});
const RECENTLY_READY = createUnreadyPod(NOW, 5000);
const STARTING = createUnreadyPod(5000, 5000);
const LONG_UNREADY = createUnreadyPod(NOW, NOW - 5000);
const NEVER_STARTED = createUnreadyPod(5000, 5000, 'ImagePullBackOff');
const createServices = (selector: object, spec = {}) => ({
  services: [{ metadata: createMetadata('service'), spec: { selector, ...spec } }],
});

test.each([
  ['was recently Ready, as a single replica', 'handover', { pod: RECENTLY_READY }],
  ['was recently Ready, and cannot surge', 'single-replica', { ...RECREATE, pod: RECENTLY_READY }],
  ['was recently Ready, with a survivor', 'evict', { replicas: 2, pod: RECENTLY_READY }],
  [
    'was recently Ready, with no survivor',
    'last-replica',
    { ...RECREATE, replicas: 2, pod: RECENTLY_READY, otherPods: [STARTING] },
  ],
  ['is starting, as a single replica', 'pace', { pod: STARTING }],
  ['is starting, with a survivor', 'evict', { replicas: 2, pod: STARTING }],
  ['has been unready for timeouts.reschedule', 'evict', { ...RECREATE, pod: LONG_UNREADY }],
  ['cannot pull its image', 'evict', { ...RECREATE, pod: NEVER_STARTED }],
  [
    'is long failing while another replica is reserved',
    'pace',
    {
      replicas: 2,
      pod: LONG_UNREADY,
      reservations: [createReservation('other-0', { phase: 'reserved', baselineReplicas: 1, reservedAt: NOW })],
    },
  ],
])('an unready pod that %s: %s', (_description, expected, options) => {
  expect(getOutcome({ ...options, now: NOW })).toBe(expected);
});

const EXTRA_LABEL = { replicas: 2, pod: { labels: { ...labels, tier: 'edge' } }, ...createServices({ tier: 'edge' }) };
const REPLICA_SET_WITH_TEMPLATE = {
  metadata: { ...createMetadata('web-1'), ...ownedBy('Deployment', 'web') },
  spec: { replicas: 2, template: { metadata: { labels } } },
};

test.each([
  ['can surge', 'handover', {}],
  ['cannot surge', 'single-replica', RECREATE],
  ['matches allow.downtime', 'evict', { ...RECREATE, settings: { allow: { downtime: true } } }],
  ['has a label that its template lacks', 'single-replica', { replicasets: [REPLICA_SET_WITH_TEMPLATE] }],
  [
    'is about to have a peer',
    'pace',
    { extraPods: [createRawPod('peer', { nodeName: 'new', labels: { tier: 'edge' }, ...STARTING })] },
  ],
  [
    'is selected by name',
    'evict',
    { ...RECREATE, pod: { labels: { name: 'target' } }, ...createServices({ name: 'target' }) },
  ],
])('the only endpoint of a Service that %s: %s', (_description, expected, options) => {
  expect(getOutcome({ ...EXTRA_LABEL, ...options, now: NOW })).toBe(expected);
});

test.each([
  ['primary', 'uncordoned', 'evict'],
  ['primary', 'cordoned', 'pace'],
  ['replica', 'cordoned', 'evict'],
])('the only endpoint of a Service for the role %s, with another replica on a %s node: %s', (role, state, expected) => {
  const node = createRawNode('new');
  const annotations = state === 'cordoned' ? { [MANAGED_ANNOTATIONS.cordoned]: 'rollout' } : {};
  const nodes = [createRawNode('old'), { ...node, metadata: { ...node.metadata, annotations } }];
  const options = {
    ...RECREATE,
    replicas: 2,
    nodes,
    pod: { labels: { ...labels, role } },
    ...createServices({ role }),
  };
  expect(getOutcome(options)).toBe(expected);
});

test.each([
  ['OrderedReady', 'a Ready lower ordinal', 'evict', 0, {}],
  ['OrderedReady', 'a starting lower ordinal', 'pace', 0, STARTING],
  ['OrderedReady', 'a failing lower ordinal', 'failed-create', 0, NEVER_STARTED],
  ['OrderedReady', 'a failing higher ordinal', 'evict', 2, NEVER_STARTED],
  ['Parallel', 'a failing lower ordinal', 'evict', 0, NEVER_STARTED],
])(
  'a pod of a StatefulSet with the policy %s and %s: %s',
  (podManagementPolicy, _description, expected, ordinal, overrides) => {
    const pods = [0, 1, 2].map((index) =>
      createRawPod(`db-${index}`, {
        nodeName: index === 1 ? 'old' : 'new',
        metadata: ownedBy('StatefulSet', 'db'),
        ...(index === ordinal && overrides),
      }),
    );
    const statefulsets = [{ metadata: createMetadata('db'), spec: { replicas: 3, podManagementPolicy } }];
    expect(getOutcome({ pods, statefulsets, now: NOW, settings: { workloads: [{ maxUnavailable: 2 }] } })).toBe(
      expected,
    );
  },
);

test.each([
  ['is soaking', 'canary', [NOW + 1]],
  ['has passed the soak', 'evict', [NOW]],
  ['is soaking, and another is on an old machine', 'evict', [NOW + 1, 0]],
])('during the canary, a pod whose survivor %s: %s', (_description, expected, soakEnds) => {
  const getSoakEnd = ({ name }: { name: string }) => soakEnds[Number(name.slice('other-'.length))];
  expect(getOutcome({ replicas: soakEnds.length + 1, now: NOW, trackerOptions: { getSoakEnd } })).toBe(expected);
});

test.each([
  [3, 9999, 'pace'],
  [3, 10_000, 'evict'],
  [2, 179_999, 'pace'],
  [2, 180_000, 'evict'],
])(
  'with %i replicas, two of whose evictions were rejected %i ms ago, a retry gives %s',
  (replicas, ageMs, expected) => {
    const fields = { phase: 'rejected', baselineReplicas: replicas, reservedAt: NOW - ageMs };
    const reservations = ['target', 'other-0'].map((pod) => createReservation(pod, fields));
    expect(getOutcome({ replicas, reservations, now: NOW })).toBe(expected);
  },
);

const DAEMON_POD = { metadata: ownedBy('DaemonSet', 'store') };
const TWO_DAEMON_PODS = { replicas: 2, pod: DAEMON_POD, otherPods: [DAEMON_POD] };
const SKIPPED = { replicas: 2, settings: { workloads: [{ action: 'skip' }] } };

test.each([
  ['a DaemonSet pod without a PDB or Service', '', { pod: DAEMON_POD }],
  ['a DaemonSet pod within its PDB', '', { ...TWO_DAEMON_PODS, ...createBudgets({ maxUnavailable: 1 }) }],
  [
    'a DaemonSet pod that its PDB requires',
    'pdb-exhausted',
    { ...TWO_DAEMON_PODS, ...createBudgets({ minAvailable: '51%' }) },
  ],
  [
    'a DaemonSet pod whose peer is on a terminating machine',
    'pace',
    {
      ...TWO_DAEMON_PODS,
      ...createBudgets({ minAvailable: 1 }),
      trackerOptions: { terminatingNodes: new Set(['new']) },
    },
  ],
  ['the last DaemonSet pod of a Service', 'last-replica', { pod: DAEMON_POD, ...createServices({ app: 'web' }) }],
  [
    'the last DaemonSet pod of a headless Service',
    '',
    { pod: DAEMON_POD, ...createServices({ app: 'web' }, { clusterIP: 'None' }) },
  ],
  ['a skipped pod within its PDB', '', { ...SKIPPED, ...createBudgets({ minAvailable: 1 }) }],
  ['a skipped pod that its PDB requires', 'pdb-exhausted', { ...SKIPPED, ...createBudgets({ minAvailable: 2 }) }],
])('terminating a machine with %s is blocked by %j', (_description, expected, options) => {
  const safety = createContext(options);
  const blockers = findTerminationBlockers(safety, safety.snapshot.nodes.getByName('old')!);
  expect(blockers.map(({ reason }) => reason).join()).toBe(expected);
});

test.each([
  ['no PDB', '', {}],
  ['a PDB', 'local-volume', createBudgets({ maxUnavailable: 1 })],
  [
    'a PDB and allow.localVolumes',
    '',
    { ...createBudgets({ maxUnavailable: 1 }), settings: { allow: { localVolumes: ['default/store'] } } },
  ],
])('a DaemonSet with a host directory and %s is blocked by %j', (_description, expected, options) => {
  expect(getOutcome({ pod: { ...DAEMON_POD, ...HOST_DIRECTORY }, ...options })).toBe(expected);
});

import { describe, expect, it } from 'vitest';
import { HOSTNAME, ZONE } from '../../src/model/well-known-keys.ts';
import { Placement } from '../../src/placement/placement.ts';
import {
  buildTestSnapshot,
  createCachedObject,
  createRawNode,
  createRawPod,
  createRawStorage,
} from '../support/snapshot.ts';
import {
  CORDON,
  createInExpression,
  createNodeAffinity,
  createPodAffinity,
  createPodAntiAffinity,
  createVolumeNodeAffinity,
  TERMINATING,
} from './terms.ts';

/** Options for the nodes a1, a2 (zone a) and b1 (zone b), for the pods on them, and for the new pod. */
interface Case {
  nodes?: Record<string, object>;
  pods?: object[];
  pod?: object;
  storage?: object;
}

function getFailures({ nodes = {}, pods = [], pod, storage }: Case) {
  const snapshot = buildTestSnapshot({
    namespaces: [{ metadata: { name: 'default' } }, { metadata: { name: 'shop', labels: { team: 'shop' } } }],
    nodes: ['a1', 'a2', 'b1'].map((name) => createRawNode(name, { zone: name[0], ...nodes[name] })),
    pods: pods.map((options, index) => createRawPod(`old-${index}`, options)),
    ...storage,
  });
  const placement = new Placement(snapshot);
  const pendingPod = createCachedObject('pods', createRawPod('new', pod));
  return [...snapshot.nodes.all()].map((node) => ({
    node: node.name,
    ...placement.getPredicateFailure(pendingPod, node),
  }));
}

/** Each row has a test name, a cluster, the rejected nodes and a fragment of the message. */
function describePredicate(name: string, rows: [string, Case, string, string?][]) {
  describe(`the ${name} predicate`, () => {
    it.each(rows)('%s', (_, cluster, rejectedNodes, messageFragment = '') => {
      expect(getFailures(cluster).filter((result) => result.rule)).toEqual(
        (rejectedNodes.match(/\w+/g) ?? []).map((node) => ({
          node,
          rule: name,
          message: expect.stringContaining(messageFragment),
        })),
      );
    });
  });
}

const web = { app: 'web' };
const webIn = (topologyKey: string, overrides = {}) => ({
  topologyKey,
  labelSelector: { matchLabels: web },
  ...overrides,
});
const webOn = (nodeName: string, overrides = {}) => ({ nodeName, labels: web, ...overrides });
const cpu = (amount: string) => ({ requests: { cpu: amount } });
const container = (amount: string, overrides = {}) => ({ name: `c${amount}`, resources: cpu(amount), ...overrides });
const createLargePod = (overrides = {}) => ({ nodeName: 'a1', ...cpu('3'), ...overrides });
const gpu = { 'example.com/gpu': '1' };
const sidecar = container('600m', { restartPolicy: 'Always' });

describePredicate('resources', [
  ['lets a pod fill a node exactly', { pods: [createLargePod()], pod: cpu('1') }, ''],
  ['rejects one millicore more', { pods: [createLargePod()], pod: cpu('1001m') }, 'a1', 'cpu (the pod requests 1001m)'],
  ['counts a terminating pod', { pods: [createLargePod({ metadata: TERMINATING })], pod: cpu('2') }, 'a1'],
  ['ignores a finished pod', { pods: [createLargePod({ status: { phase: 'Succeeded' } })], pod: cpu('2') }, ''],
  [
    'ignores a resource that the pod does not request',
    { pods: [createLargePod(), createLargePod()], pod: cpu('0') },
    '',
  ],
  ['requires an extended resource', { nodes: { b1: { allocatable: gpu } }, pod: { requests: gpu } }, 'a1 a2', 'gpu'],
  ['counts the largest init container', { pods: [createLargePod()], pod: { initContainers: [container('2')] } }, 'a1'],
  [
    'adds sidecars to containers',
    { pods: [createLargePod()], pod: { ...cpu('600m'), initContainers: [sidecar] } },
    'a1',
  ],
  [
    'counts the old requests of a pod during a resize',
    {
      pods: [createLargePod({ ...cpu('1'), status: { containerStatuses: [{ name: 'main', resources: cpu('3') }] } })],
      pod: cpu('2'),
    },
    'a1',
  ],
  ['adds overhead', { pods: [createLargePod()], pod: { ...cpu('1'), overhead: { cpu: '1m' } } }, 'a1'],
  ['prefers pod-level requests', { pods: [createLargePod()], pod: { ...cpu('1'), resources: cpu('2') } }, 'a1'],
  [
    'defaults a missing request to the limit',
    { pods: [createLargePod()], pod: { containers: [{ name: 'main', resources: { limits: { cpu: '2' } } }] } },
    'a1',
  ],
]);

describePredicate('pod-count', [
  ['rejects a full node', { nodes: { a1: { allocatable: { pods: '1' } } }, pods: [{ nodeName: 'a1' }] }, 'a1'],
]);

const cordoned = { a1: { unschedulable: true } };
describePredicate('unschedulable', [
  ['rejects a cordoned node before its taint arrives', { nodes: cordoned }, 'a1', 'cordoned'],
  ['admits a pod that tolerates cordons', { nodes: cordoned, pod: { tolerations: [CORDON] } }, ''],
]);

const tainted = (effect: string) => ({ a1: { taints: [{ key: 'team', value: 'db', effect }] } });
const withToleration = (toleration: object) => ({ nodes: tainted('NoSchedule'), pod: { tolerations: [toleration] } });
describePredicate('taint', [
  ['rejects NoSchedule', { nodes: tainted('NoSchedule') }, 'a1', 'team=db:NoSchedule'],
  ['rejects NoExecute', { nodes: tainted('NoExecute') }, 'a1'],
  ['admits PreferNoSchedule', { nodes: tainted('PreferNoSchedule') }, ''],
  ['admits the same key and value', withToleration({ key: 'team', value: 'db' }), ''],
  ['admits a pod that tolerates everything', withToleration({ operator: 'Exists' }), ''],
  ['rejects another value', withToleration({ key: 'team', value: 'web' }), 'a1'],
  ['rejects another effect', withToleration({ key: 'team', operator: 'Exists', effect: 'NoExecute' }), 'a1'],
]);

const named = { matchFields: [createInExpression('metadata.name', 'a2')] };
const inZoneB = { matchExpressions: [createInExpression(ZONE, 'b')] };
describePredicate('selector', [
  ['names a missing label', { pod: { nodeSelector: { [ZONE]: 'b' } } }, 'a1 a2', `${ZONE}=b`],
  ['accepts a match of any term', { pod: { affinity: createNodeAffinity(named, inZoneB) } }, 'a1', `${ZONE} in (b)`],
  ['requires all of a term', { pod: { affinity: createNodeAffinity({ ...named, ...inZoneB }) } }, 'a1 a2 b1'],
  ['matches no node with an empty term', { pod: { affinity: createNodeAffinity({}) } }, 'a1 a2 b1'],
]);

const ports = (usedPort: object, requestedPort: object) => ({
  pods: [{ nodeName: 'a1', ports: [{ hostPort: 80, ...usedPort }] }],
  pod: { ports: [{ hostPort: 80, ...requestedPort }] },
});
describePredicate('host-port', [
  ['rejects a port in use', ports({}, {}), 'a1', '80/TCP'],
  ['distinguishes protocols', ports({ protocol: 'UDP' }, {}), ''],
  ['distinguishes addresses', ports({ hostIP: '127.0.0.1' }, { hostIP: '127.0.0.2' }), ''],
  ['treats 0.0.0.0 as every address', ports({ hostIP: '127.0.0.1' }, {}), 'a1'],
]);

const withVolume = (options = {}) => ({ storage: createRawStorage('data', options), pod: { claims: ['data'] } });
const inUse = { pods: [{ nodeName: 'a1', claims: ['data'] }] };
const oldZone = (zones: string) => ({ labels: { 'failure-domain.beta.kubernetes.io/zone': zones } });
describePredicate('volume', [
  [
    'applies node affinity',
    withVolume(createVolumeNodeAffinity(createInExpression(ZONE, 'b'))),
    'a1 a2',
    'volume data',
  ],
  ['applies a legacy zone label', withVolume(oldZone('a')), 'b1', 'zone in (a)'],
  ['reads a label of several zones', withVolume(oldZone('a__b')), ''],
  ['admits a node with no zone at all', { ...withVolume(oldZone('a')), nodes: { b1: { zone: '' } } }, ''],
  ['rejects a missing claim', { pod: { claims: ['data'] } }, 'a1 a2 b1', 'default/data does not exist'],
  [
    'rejects a claim with no volume',
    { ...withVolume(), storage: { ...createRawStorage('data'), persistentvolumes: [] } },
    'a1 a2 b1',
  ],
  [
    'rejects a one-pod claim in use',
    { ...withVolume({ accessModes: ['ReadWriteOncePod'] }), ...inUse },
    'a1 a2 b1',
    'old-0',
  ],
]);

const nearWeb = { affinity: createPodAffinity(webIn(ZONE)) };
const dbInZone = { topologyKey: ZONE, labelSelector: { matchLabels: { app: 'db' } } };
describePredicate('affinity', [
  ['requires the domain of a matching pod', { pods: [webOn('a1')], pod: nearWeb }, 'b1', 'app=web'],
  ['rejects all nodes when no pod matches', { pod: nearWeb }, 'a1 a2 b1'],
  [
    'lets the first of a group start on any labelled node',
    { nodes: { a2: { zone: '' } }, pod: { ...nearWeb, labels: web } },
    'a2',
  ],
  [
    'requires the domain of the first pod for the second',
    { pods: [webOn('b1')], pod: { ...nearWeb, labels: web } },
    'a1 a2',
  ],
  [
    'requires one pod to meet every term',
    {
      pods: [webOn('a1'), { nodeName: 'a1', labels: { app: 'db' } }],
      pod: { affinity: createPodAffinity(webIn(ZONE), dbInZone) },
    },
    'a1 a2 b1',
  ],
]);

const withAntiAffinity = (overrides = {}) => ({ affinity: createPodAntiAffinity(webIn(HOSTNAME, overrides)) });
const inShop = [webOn('a1', { namespace: 'shop' })];
const versions = ['a1', 'a2'].map((node) => webOn(node, { labels: { ...web, hash: node } }));
const ofVersion = { labels: { ...web, hash: 'a1' } };
const withExistingTerm = (term: object, overrides = {}) => ({
  pods: [{ nodeName: 'a1', affinity: createPodAntiAffinity({ topologyKey: ZONE, ...term }), ...overrides }],
  pod: { labels: web },
});
const expression = (requirement: object) => ({ labelSelector: { matchExpressions: [requirement] } });
describePredicate('anti-affinity', [
  [
    'rejects the domain of a pod that its term selects',
    { pods: [webOn('a1')], pod: withAntiAffinity() },
    'a1',
    HOSTNAME,
  ],
  ['counts a terminating pod', { pods: [webOn('a1', { metadata: TERMINATING })], pod: withAntiAffinity() }, 'a1'],
  ['searches its own namespace', { pods: inShop, pod: withAntiAffinity() }, ''],
  ['searches listed namespaces', { pods: inShop, pod: withAntiAffinity({ namespaces: ['shop'] }) }, 'a1'],
  [
    'searches selected namespaces',
    { pods: inShop, pod: withAntiAffinity({ namespaceSelector: { matchLabels: { team: 'shop' } } }) },
    'a1',
  ],
  [
    'applies matchLabelKeys',
    { pods: versions, pod: { ...ofVersion, ...withAntiAffinity({ matchLabelKeys: ['hash'] }) } },
    'a1',
  ],
  [
    'applies mismatchLabelKeys',
    { pods: versions, pod: { ...ofVersion, ...withAntiAffinity({ mismatchLabelKeys: ['hash'] }) } },
    'a2',
  ],
  ['rejects the domain of a pod whose term selects it', withExistingTerm(webIn(ZONE)), 'a1 a2', 'default/old-0'],
  ['finds existing terms with In', withExistingTerm(expression(createInExpression('app', 'db', 'web'))), 'a1 a2'],
  ['finds existing terms with Exists', withExistingTerm(expression({ key: 'app', operator: 'Exists' })), 'a1 a2'],
  [
    'finds existing terms in other namespaces',
    withExistingTerm(webIn(ZONE, { namespaceSelector: {} }), { namespace: 'shop' }),
    'a1 a2',
  ],
]);

const withSpread = (topologyKey: string, constraint = {}, overrides = {}) => ({
  labels: web,
  topologySpreadConstraints: [webIn(topologyKey, { maxSkew: 1, whenUnsatisfiable: 'DoNotSchedule', ...constraint })],
  ...overrides,
});
const inZoneA = [webOn('a1'), webOn('a2')];
const onlyZoneA = { nodeSelector: { [ZONE]: 'a' } };
const withCordon = { nodes: { b1: { unschedulable: true, taints: [CORDON] } }, pods: inZoneA };
describePredicate('spread', [
  ['rejects a domain that would exceed maxSkew', { pods: [webOn('a1')], pod: withSpread(ZONE) }, 'a1 a2', 'maxSkew 1'],
  ['admits domains with equal counts', { pods: [webOn('a1'), webOn('b1')], pod: withSpread(ZONE) }, ''],
  ['ignores a soft constraint', { pods: inZoneA, pod: withSpread(ZONE, { whenUnsatisfiable: 'ScheduleAnyway' }) }, ''],
  ['does not count a terminating pod', { pods: [webOn('a1', { metadata: TERMINATING })], pod: withSpread(ZONE) }, ''],
  ['counts no pod for an empty selector', { pods: inZoneA, pod: withSpread(ZONE, { labelSelector: {} }) }, ''],
  [
    'rejects a node with no such label',
    { nodes: { b1: { zone: '' } }, pod: withSpread(ZONE) },
    'b1',
    `no label ${ZONE}`,
  ],
  ['waits for minDomains', { pods: [webOn('a1'), webOn('b1')], pod: withSpread(ZONE, { minDomains: 3 }) }, 'a1 a2 b1'],
  [
    'applies matchLabelKeys',
    { pods: versions, pod: withSpread(HOSTNAME, { matchLabelKeys: ['hash'] }, ofVersion) },
    'a1',
  ],
]);

describe('the domains of a spread', () => {
  it.each<[string, Case, string | undefined]>([
    ['include a cordoned node', { ...withCordon, pod: withSpread(HOSTNAME) }, 'spread'],
    [
      'exclude it when taints are honoured',
      { ...withCordon, pod: withSpread(HOSTNAME, { nodeTaintsPolicy: 'Honor' }) },
      undefined,
    ],
    [
      'exclude nodes that the pod does not select',
      { pods: inZoneA, pod: withSpread(HOSTNAME, {}, onlyZoneA) },
      undefined,
    ],
    [
      'include them when affinity is ignored',
      { pods: inZoneA, pod: withSpread(HOSTNAME, { nodeAffinityPolicy: 'Ignore' }, onlyZoneA) },
      'spread',
    ],
  ])('%s', (_, cluster, expected) => {
    expect(getFailures(cluster)[0]?.rule).toBe(expected);
  });
});

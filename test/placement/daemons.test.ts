import { describe, expect, it } from 'vitest';
import { getNodeDaemonSets } from '../../src/placement/daemons.ts';
import { buildTestSnapshot, createCachedObject, createRawNode, createRawPod } from '../support/snapshot.ts';
import { CORDON, createInExpression, createNodeAffinity, TERMINATING } from './terms.ts';

const tainted = (key: string, effect = 'NoSchedule') => ({ taints: [{ key, effect }] });

describe('a DaemonSet', () => {
  it.each<[string, object, object, boolean]>([
    ['runs on a plain node', {}, {}, true],
    ['runs on a node without capacity, where its pod stays Pending', { requests: { cpu: '64' } }, {}, true],
    ['runs on a cordoned node', {}, { unschedulable: true, taints: [CORDON] }, true],
    ['runs on a node under pressure', {}, tainted('node.kubernetes.io/disk-pressure'), true],
    ['runs on an unreachable node', {}, tainted('node.kubernetes.io/unreachable', 'NoExecute'), true],
    ['runs under a taint that it tolerates', { tolerations: [{ key: 'gpu' }] }, tainted('gpu'), true],
    ['does not run under an untolerated taint', {}, tainted('gpu'), false],
    ['does not run on a node that it does not select', { nodeSelector: { pool: 'db' } }, {}, false],
    [
      'follows its node affinity',
      { affinity: createNodeAffinity({ matchExpressions: [createInExpression('pool', 'db')] }) },
      {},
      false,
    ],
    ['starts nothing once it is being deleted', { metadata: TERMINATING }, {}, false],
  ])('%s', (_, options, node, runs) => {
    const template = createRawPod('agent', options);
    const snapshot = buildTestSnapshot({ daemonsets: [{ metadata: template.metadata, spec: { template } }] });
    const found = getNodeDaemonSets(snapshot, createCachedObject('nodes', createRawNode('a1', node)));
    expect(found.map(({ name }) => name)).toEqual(runs ? ['agent'] : []);
  });
});

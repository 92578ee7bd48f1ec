import { describe, expect, it } from 'vitest';
import { isTiedToNode } from '../../src/placement/volumes.ts';
import { createCachedObject, createRawStorage } from '../support/snapshot.ts';
import { createInExpression, createVolumeNodeAffinity } from './terms.ts';

const isTied = (spec: object) =>
  isTiedToNode(createCachedObject('persistentvolumes', createRawStorage('data', spec).persistentvolumes[0]));

describe('a volume', () => {
  it.each(['local', 'hostPath'])('is tied to its node when it is %s', (source) => {
    expect(isTied({ [source]: { path: '/data' } })).toBe(true);
  });

  it.each([
    'kubernetes.io/hostname',
    'topology.topolvm.io/node',
    'openebs.io/nodename',
    'openebs.io/nodeid',
    'directpv.min.io/node',
    'topology.hostpath.csi/node',
  ])('is tied to its node by %s, even beside a zone', (key) => {
    expect(
      isTied(
        createVolumeNodeAffinity(createInExpression('topology.kubernetes.io/zone', 'a'), createInExpression(key, 'a1')),
      ),
    ).toBe(true);
  });

  it.each([
    ['topology.kubernetes.io/zone', 'a'],
    ['topology.kubernetes.io/region', 'north'],
    ['topology.ebs.csi.aws.com/zone', 'a'],
    ['csi.hetzner.cloud/location', 'fsn1'],
    ['node.kubernetes.io/instance-type', 'large'],
    ['example.com/storage-node', 'true'],
  ])('is not tied by %s=%s', (key, value) => {
    expect(isTied(createVolumeNodeAffinity(createInExpression(key, value)))).toBe(false);
  });

  it('is not tied when it only excludes a node, or has no affinity', () => {
    expect(isTied(createVolumeNodeAffinity({ key: 'kubernetes.io/hostname', operator: 'NotIn', values: ['a1'] }))).toBe(
      false,
    );
    expect(isTied({})).toBe(false);
  });
});

import { randomUUID } from 'node:crypto';
import { expect, test } from 'vitest';
import { parseRollout } from '../../src/control/parse-rollout.ts';
import { createRolloutRecord, shortenUid } from '../../src/model/record.ts';
import { collectLaunchedNodes, getLaunchedNodes } from '../../src/scheduler/launched-nodes.ts';
import { decodeRecord, encodeRecord } from '../../src/store/codec.ts';
import { buildTestSnapshot } from '../support/snapshot.ts';

const provider = { type: 'webhook', url: 'http://127.0.0.1' };
const createRecord = () =>
  createRolloutRecord(parseRollout({ name: 'large', nodes: { selector: 'pool=large' }, provider }), 0);

test('5,000 launched nodes outlive the truncation of replacementNodes, in less than 50 KiB', () => {
  const record = createRecord();
  const nodeUids = Array.from({ length: 5000 }, () => shortenUid(randomUUID()));
  for (let index = 0; index < nodeUids.length; index += 200) {
    record.progress.replacementNodes = nodeUids.slice(index, index + 200);
    record.progress.launchedNodes = collectLaunchedNodes(record, buildTestSnapshot({}));
  }
  const object = encodeRecord(record);
  expect(new Set(getLaunchedNodes(decodeRecord(object)))).toEqual(new Set(nodeUids));
  expect(Buffer.byteLength(object.binaryData.progress, 'base64')).toBeLessThan(50 * 1024);
});

test('a rollback that an older release started resumes only with the nodes that it had selected', () => {
  const record = createRecord();
  record.progress.launchedNodes = undefined;
  record.progress.direction = 'backward';
  expect(getLaunchedNodes(record)).toBeUndefined();
  record.targets.nodes = [{ name: 'node-1', uid: 'selected', pool: 'large', drainSeconds: 1, load: 0 }];
  expect(getLaunchedNodes(record)).toEqual(['selected']);
});

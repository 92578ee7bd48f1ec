import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { gunzipSync, gzipSync } from 'node:zlib';
import { STRATEGIC_MERGE_HEADERS } from '../../sandbox/client.ts';
import { getObjectName, getObjectPath, type Manifest } from '../../sandbox/kinds.ts';
import { createDeployment, createPdb } from '../../sandbox/manifests.ts';
import type { Sandbox, SandboxOptions } from '../../sandbox/sandbox.ts';
import { waitUntil } from '../../sandbox/wait-until.ts';
import type { RecordObject } from '../../src/store/codec.ts';

export const FIXTURES = fileURLToPath(new URL('../fixtures/records', import.meta.url));
export const CONFIG_MAPS = '/api/v1/namespaces/kube-system/configmaps';
export const SETTINGS = { maxSurge: 1 };

/** Every fixture was written on this cluster, so it must not change. */
export const CLUSTER: SandboxOptions = {
  nodes: 2,
  workloads: [
    createDeployment('left', { on: ['node-1'] }),
    createDeployment('right', { on: ['node-2'] }),
    createPdb('left', { minAvailable: 1 }),
    createPdb('right', { minAvailable: 1 }),
  ],
};

/** One JSON file each. */
export interface Fixture {
  record: Manifest;
  /** The managed fields of each Node and of the detached pod. */
  nodes: Manifest[];
  pod: Manifest;
  /** The surge machine, and the generated names and UIDs, which differ in each cluster. */
  cluster: { launch: { key: string; zone: string }; identities: Record<string, string> };
}

export async function getObjectUids({ api }: Sandbox): Promise<Record<string, string>> {
  const identities = {};
  for (const kind of ['Node', 'Deployment', 'ReplicaSet', 'Pod'] as const) {
    for (const { metadata } of await api.list(kind)) {
      const role = `${kind} ${metadata.labels?.app ?? metadata.name}`;
      Object.assign(identities, { [`${role} uid`]: metadata.uid, [`${role} name`]: metadata.name });
      if (kind === 'ReplicaSet') identities[`${role} hash`] = metadata.labels['pod-template-hash'];
    }
  }
  return identities;
}

const readJsonFile = (format: string, name: string) =>
  JSON.parse(readFileSync(join(FIXTURES, format, `${name}.json`), 'utf8'));

export const readRecordFixture = (name: string): RecordObject => readJsonFile('format-1', name);

export function readFixture(format: string): Fixture {
  const read = (name: string) => readJsonFile(format, name);
  return { record: read('record'), nodes: read('nodes'), pod: read('pod'), cluster: read('cluster') };
}

/** Applies the fixture to a sandbox of `CLUSTER`, without calling noderoll's code. */
export async function restoreFixture(sandbox: Sandbox, { record, nodes, pod, cluster }: Fixture): Promise<void> {
  const { api, fleet } = sandbox;
  const { name } = fleet.launch(cluster.launch);
  await waitUntil(async () => !(await api.get('Node', name)).spec.taints, 'the new node');
  const currentUids = await getObjectUids(sandbox);
  // The record stores some UIDs as 12-character suffixes. Longer strings are replaced first, since they contain those.
  const replacements = Object.entries(cluster.identities)
    .flatMap(([role, oldValue]) => [
      [oldValue, currentUids[role]!],
      ...(role.endsWith('uid') ? [[oldValue.slice(-12), currentUids[role]!.slice(-12)]] : []),
    ])
    .sort(([a], [b]) => b!.length - a!.length);
  const replaceIdentities = (text: string) =>
    replacements.reduce((result, [oldValue, newValue]) => result.replaceAll(oldValue!, newValue!), text);

  const binaryData = Object.entries<string>(record.binaryData).map(([key, base64]) => {
    const json = replaceIdentities(gunzipSync(Buffer.from(base64, 'base64')).toString());
    return [key, gzipSync(json).toString('base64')];
  });
  await api.request('POST', CONFIG_MAPS, { ...record, binaryData: Object.fromEntries(binaryData) });
  for (const node of nodes) await api.patch('Node', getObjectName(node), node);
  const patch = JSON.parse(replaceIdentities(JSON.stringify(pod)));
  patch.metadata.labels = { $patch: 'replace', ...patch.metadata.labels };
  await api.request('PATCH', getObjectPath('Pod', getObjectName(patch)), patch, STRATEGIC_MERGE_HEADERS);
}

import assert from 'node:assert/strict';
import { join } from 'node:path';
import { saveFile } from '../../bench/options.ts';
import { startApiProxy } from '../../sandbox/api-proxy.ts';
import { startRolloutCli } from '../../sandbox/command-line.ts';
import { startSandbox } from '../../sandbox/sandbox.ts';
import { killProcess } from '../chaos/test-run.ts';
import { classifyWrite } from '../chaos/writes.ts';
import { CLUSTER, CONFIG_MAPS, FIXTURES, type Fixture, getObjectUids, SETTINGS } from './fixture.ts';

// Kills a rollout in its first handover, and saves what it had stored as the fixture of the current format.
const sandbox = await startSandbox(CLUSTER);
try {
  const { api, fleet } = sandbox;
  const proxy = await startApiProxy(sandbox);
  const run = startRolloutCli(sandbox, SETTINGS, { KUBECONFIG: proxy.kubeconfig });
  let identities = {};
  proxy.before = async (call) => {
    if (classifyWrite(call) === 'detach') identities = await getObjectUids(sandbox);
  };
  proxy.after = (call) => (classifyWrite(call) === 'detach' ? killProcess(run) : undefined);
  const { status, stderr } = await run.done;
  assert.equal(status, null, stderr);

  const { metadata, data, binaryData } = await api.request('GET', `${CONFIG_MAPS}/noderoll-workers`);
  const detached = (await api.list('Pod')).find(({ metadata }) => metadata.annotations?.['noderoll.io/handover'])!;
  const { name, labels, annotations, ownerReferences } = detached.metadata;
  const { key, zone } = fleet.history.at(-1)!;
  const fixture: Fixture = {
    record: { metadata: { name: metadata.name, labels: metadata.labels }, data, binaryData },
    nodes: (await api.list('Node')).map(({ metadata: { name, annotations }, spec: { taints, unschedulable } }) => ({
      metadata: { name, annotations },
      spec: { taints, unschedulable },
    })),
    pod: { metadata: { name, labels, annotations, ownerReferences } },
    cluster: { launch: { key: key!, zone }, identities },
  };
  for (const [part, content] of Object.entries(fixture))
    saveFile(join(FIXTURES, `format-${data.format}`), `${part}.json`, `${JSON.stringify(content, null, 2)}\n`);
} finally {
  await sandbox.stop();
}

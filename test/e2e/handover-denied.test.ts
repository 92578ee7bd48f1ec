import { expect, test } from 'vitest';
import { connect, parseRollout } from '../../index.ts';
import { Cache } from '../../src/cluster/cache.ts';
import { probeHandovers } from '../../src/control/probe-handovers.ts';
import { createRolloutRecord } from '../../src/model/record.ts';
import { createSafetyContext } from '../../src/scheduler/safety-context.ts';
import {
  createDeployment,
  expectSafe,
  type Manifest,
  type Sandbox,
  startAdmissionWebhook,
  startApiProxy,
  useSandbox,
  waitUntil,
} from '../support/index.ts';
import { matchSubstring } from './assertions.ts';
import { createEngine } from './harness.ts';

const openSandbox = useSandbox({
  users: ['tester'],
  apiServerFlags: ['--enable-admission-plugins=OwnerReferencesPermissionEnforcement'],
});

async function runProbe(sandbox: Sandbox, kubeconfig: string, settings: Manifest = {}, maxProbeCount?: number) {
  const cluster = await connect({ kubeconfig });
  try {
    const { snapshot } = await Cache.load(cluster.api);
    const policy = parseRollout(sandbox.createRollout(settings));
    const context = createSafetyContext(createRolloutRecord(policy, Date.now()), {
      snapshot,
      now: Date.now(),
      reservations: [],
      policy,
      preservesDisks: false,
    });
    return await probeHandovers(cluster.api, context, [...snapshot.pods.all()], policy.name, maxProbeCount);
  } finally {
    cluster.close();
  }
}

/** Returns a kubeconfig whose user may use `verbs` on every resource. */
async function createUser(sandbox: Sandbox, verbs: string[]): Promise<string> {
  const metadata = { name: `tester-${verbs.length}` };
  await sandbox.api.create({ kind: 'ClusterRole', metadata, rules: [{ apiGroups: ['*'], resources: ['*'], verbs }] });
  const roleRef = { kind: 'ClusterRole', ...metadata };
  await sandbox.api.create({
    kind: 'ClusterRoleBinding',
    metadata,
    roleRef,
    subjects: [{ kind: 'User', name: 'tester' }],
  });
  return sandbox.controlPlane.writeKubeconfig({ token: sandbox.controlPlane.tokens.tester });
}

const denyPodUpdates = (sandbox: Sandbox, isDenied: (pod: Manifest) => boolean = () => true) =>
  startAdmissionWebhook(sandbox, {
    resource: 'pods',
    operation: 'UPDATE',
    deny: ({ object }) => isDenied(object) && { message: 'Pod labels are immutable.' },
  });

test('a denied patch is predicted, defers the node immediately, and falls back to an allowed restart', async () => {
  const sandbox = await openSandbox({ nodes: 1, workloads: [createDeployment('solo')] });
  await denyPodUpdates(sandbox);
  const expected = [
    { reason: 'handover-refused', workload: 'default/solo', serverMessage: matchSubstring('are immutable') },
  ];
  const allow = { downtime: ['default/solo'] };
  expect(await runProbe(sandbox, sandbox.kubeconfig)).toMatchObject(expected);
  expect(await runProbe(sandbox, sandbox.kubeconfig, { allow })).toEqual([]);
  const engine = await createEngine(sandbox);
  expect((await engine.run()).blockers).toMatchObject(expected);
  await expectSafe(sandbox);
  expect((await engine.run({ allow })).state).toBe('done');
});

test('the probe skips a read-only user, and names the missing delete permission of one who can patch', async () => {
  const sandbox = await openSandbox({ nodes: 1, workloads: [createDeployment('solo')] });
  const kubeconfig = await createUser(sandbox, ['get', 'list']);
  expect(await waitUntil(() => runProbe(sandbox, kubeconfig))).toEqual([]);
  await createUser(sandbox, ['create', 'patch', 'watch']);
  expect(await waitUntil(async () => (await runProbe(sandbox, kubeconfig))[0])).toMatchObject({
    reason: 'handover-refused',
    fix: matchSubstring('delete on pods'),
  });
});

test('the probe writes nothing, and sends a bounded number of dry runs', async () => {
  const sandbox = await openSandbox({ nodes: 1, workloads: ['a', 'b', 'c'].map((name) => createDeployment(name)) });
  const proxy = await startApiProxy(sandbox);
  expect(await runProbe(sandbox, proxy.kubeconfig, {}, 2)).toEqual([]);
  expect(proxy.calls.filter(({ method }) => method === 'PATCH')).toHaveLength(2);
  expect(proxy.calls.filter(({ write }) => write)).toEqual([]);
});

test('an abort whose reattach patch is denied ends, and names the detached pod', async () => {
  const sandbox = await openSandbox({ nodes: 1, workloads: [createDeployment('solo')] });
  sandbox.kubelets.onPod = () => ({ startMs: Infinity });
  await denyPodUpdates(sandbox, ({ metadata }) => 'pod-template-hash' in metadata.labels);
  const engine = await createEngine(sandbox);
  const running = engine.run();
  await engine.waitForEvent({ type: 'handover-started' });
  await engine.sendCommand({ type: 'abort' });
  expect((await running).state).toBe('aborted');
  expect(engine.findEvents({ type: 'blocked', reason: 'detached-pod' })[0].blocker.serverMessage).toContain(
    'are immutable',
  );
  expect((await sandbox.audit.report()).down).toEqual([]);
});

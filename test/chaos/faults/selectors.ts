import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { getObjectName, isReady } from '../../../sandbox/kinds.ts';
import {
  createDaemonSet,
  createDeployment,
  createPdb,
  createReplicaSet,
  createService,
  createStatefulSet,
} from '../../../sandbox/manifests.ts';
import { waitUntil } from '../../../sandbox/wait-until.ts';
import { replaceCluster, requireSurge } from '../cluster.ts';
import type { ChaosTestRun, Scenario } from '../test-run.ts';

const FAILOVER_MS = 1000;
/** Bounds the wait on a node that can never be drained. */
const SHORT_DRAIN = { settings: { timeouts: { drain: '5s' } } };

/** For a pod that may be either moved or deferred, as long as it causes no outage. */
async function expectDoneOrStopped(testRun: ChaosTestRun): Promise<void> {
  const run = testRun.startCommand();
  const { status } = await run.done;
  await (status === 0 ? testRun.expectDone(run) : testRun.expectStoppedThenAbort(run));
}

function createOverlapScenario(kind: 'DaemonSet' | 'ReplicaSet'): Scenario {
  return {
    name: `selector of a ${kind} that also matches a single replica`,
    configure(config, random) {
      const labels = { team: 'shop' };
      const options = { labels, spec: { selector: { matchLabels: labels } } };
      replaceCluster(config, 2, [
        createDeployment('solo', { on: [`node-${random.nextInt(1, 2)}`], labels, startMs: 1000 }),
        random.pickOne([createService('solo'), createPdb('solo', { minAvailable: 1 })]),
        kind === 'DaemonSet'
          ? createDaemonSet('other', { ...options, podSpec: { nodeSelector: { pool: 'absent' } } })
          : createReplicaSet('other', { ...options, replicas: 0 }),
      ]);
    },
    run: expectDoneOrStopped,
  };
}

/** Simulates an operator: `FAILOVER_MS` after the primary is evicted, it promotes a Ready replica. */
async function promoteAfterEviction({ sandbox }: ChaosTestRun, primary: string): Promise<void> {
  const promoteReplica = () => {
    const replica = sandbox.listPods('db').find((pod) => isReady(pod) && !pod.metadata.deletionTimestamp);
    if (!replica) throw new Error('No Ready replica can be promoted.');
    return sandbox.api.patch('Pod', getObjectName(replica), { metadata: { labels: { role: 'primary' } } });
  };
  const { pods, scope } = sandbox.state;
  pods.onChange(({ metadata }, before) => {
    const isNewlyEvicted = metadata.deletionTimestamp && !before?.metadata.deletionTimestamp;
    if (isNewlyEvicted && metadata.labels.role) scope.after(FAILOVER_MS, () => scope.write(promoteReplica));
  });
  await sandbox.api.patch('Pod', primary, { metadata: { labels: { role: 'primary' } } });
  await sandbox.audit.begin();
}

export const SELECTOR_FAULTS: Scenario[] = [
  createOverlapScenario('DaemonSet'),
  createOverlapScenario('ReplicaSet'),
  {
    name: 'selectors of two Services that each match one ReplicaSet of a custom owner',
    configure(config, random) {
      const owner = { apiVersion: 'example.com/v1', kind: 'BlueGreen', name: 'shop', uid: randomUUID() };
      const metadata = { ownerReferences: [{ ...owner, controller: true }] };
      const workloads = ['active', 'preview'].flatMap((name) => [
        createReplicaSet(name, { on: [`node-${random.nextInt(1, 2)}`], metadata }),
        createService(name),
      ]);
      replaceCluster(config, 2, workloads);
    },
    run: expectDoneOrStopped,
  },
  {
    name: 'selector of a Service that matches only the primary',
    configure(config) {
      requireSurge(config);
      replaceCluster(config, 1, [
        createStatefulSet('db', { replicas: 3, spec: { podManagementPolicy: 'Parallel' } }),
        createService('db'),
        createService('primary', { selector: { app: 'db', role: 'primary' } }),
      ]);
      config.minServingReplicas = { 'default/db': 2 };
      config.allowDowntime = ['default/primary'];
    },
    async run(testRun) {
      const { audit } = testRun.sandbox;
      // Neither ascending nor descending order evicts this ordinal last.
      const primary = 'default/db-1';
      await promoteAfterEviction(testRun, primary);
      await testRun.expectDone();
      const evicted = audit.findEvents({ type: 'evict' }).map(({ pod }) => pod);
      assert.deepEqual(evicted.slice(2), [primary], `The primary ${primary} was not evicted last: ${evicted}.`);
      await waitUntil(
        () => audit.findEvents({ type: 'service-up', service: 'default/primary' }).length,
        'the failover',
        5000,
      );
    },
  },
  {
    name: 'selector of a guarded DaemonSet that matches no new machine',
    configure(config, random) {
      const labels = { role: 'edge' };
      const guards = [createService('ingress'), createPdb('ingress', { minAvailable: 1 })];
      const ingress = createDaemonSet('ingress', { podSpec: { nodeSelector: labels } });
      replaceCluster(config, [{ labels }, { labels }], [ingress, random.pickOne([...guards, guards])]);
    },
    run: (testRun) => testRun.expectStoppedThenAbort(testRun.startCommand('run', SHORT_DRAIN)),
  },
  {
    name: 'selector of a PDB that matches a DaemonSet, with parallel replacements',
    configure(config) {
      replaceCluster(config, 3, [
        createDaemonSet('dns', { startMs: 300 }),
        createService('dns'),
        createPdb('dns', { minAvailable: 2 }),
      ]);
      config.limits = { maxParallel: 2, maxSurge: 0, maxUnavailable: 2 };
      config.minServingReplicas = { 'default/dns': 2 };
    },
    run: (testRun) => testRun.expectDone(testRun.startCommand('run', { settings: { canary: { nodes: 0 } } })),
  },
];

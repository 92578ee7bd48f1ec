import assert from 'node:assert/strict';
import { getObjectName, isReady, type Manifest } from '../../../sandbox/kinds.ts';
import {
  createDeployment,
  createPdb,
  createReplicaSet,
  createService,
  createStatefulSet,
} from '../../../sandbox/manifests.ts';
import { waitUntil } from '../../../sandbox/wait-until.ts';
import { replaceCluster, requireSurge } from '../cluster.ts';
import type { ChaosTestRun, Scenario } from '../test-run.ts';

/** Longer than any flap, so that the survivor is unready while no replacement serves. */
const REPLACEMENT_START_MS = 2500;
const LONE_UNREADY_MS = 4000;

function createSurvivorFlapScenario(kind: 'Deployment' | 'StatefulSet'): Scenario {
  return {
    name: `readiness of a ${kind}'s survivor flaps after an eviction`,
    configure(config, random) {
      const spec = { podManagementPolicy: 'Parallel' };
      const workload =
        kind === 'StatefulSet'
          ? createStatefulSet('app', { on: ['node-1', 'node-1', 'node-1'], spec })
          : createDeployment('app', { on: ['node-1', 'node-1'] });
      const budget = createPdb('app', { maxUnavailable: 1, unhealthyPodEvictionPolicy: 'AlwaysAllow' });
      replaceCluster(config, 2, [workload, createService('app'), random.pickOne([[], budget])]);
    },
    async run(testRun) {
      const { sandbox, random } = testRun;
      const { audit, kubelets } = sandbox;
      const originalPods = sandbox.listPods('app');
      let replacementCount = 0;
      kubelets.onPod = () => replacementCount++ === 0 && { startMs: REPLACEMENT_START_MS };
      let survivor: Manifest | undefined;
      const flapSurvivor = () => {
        const [eviction] = audit.findEvents({ type: 'evict' });
        survivor = random.pickOne(originalPods.filter((pod) => getObjectName(pod) !== eviction!.pod));
        return kubelets.flapReadiness(survivor, random.nextInt(1000, 2000));
      };
      const run = testRun.startCommand();
      await testRun.interceptWrite(
        run,
        'after',
        'eviction',
        () => sandbox.state.pods.waitForSync().then(flapSurvivor),
        1,
      );
      await testRun.expectDone(run);
      const events = audit.findEvents({ workload: 'default/app' });
      const replacedIndex = events.findIndex(({ type, pod }) => type === 'ready' && pod !== getObjectName(survivor!));
      const evicted = events.slice(0, replacedIndex).flatMap(({ type, pod }) => (type === 'evict' ? [pod] : []));
      assert.equal(evicted.length, 1, `Evicted before the first replacement was Ready: ${evicted.join(', ')}.`);
    },
  };
}

async function expectLoneReplicaDeferred(testRun: ChaosTestRun, pod: Manifest, write: 'record' | 'cordon') {
  const { audit, kubelets } = testRun.sandbox;
  const run = testRun.startCommand();
  await testRun.interceptWrite(run, 'before', write, () => kubelets.flapReadiness(pod, LONE_UNREADY_MS), 1);
  await run.done;
  assert.equal(
    audit.findEvents({ type: 'evict', pod: getObjectName(pod) }).length,
    0,
    `${getObjectName(pod)} was evicted.`,
  );
  await testRun.expectStoppedThenAbort(run, 'single-replica');
}

export const READINESS_FAULTS: Scenario[] = [
  createSurvivorFlapScenario('Deployment'),
  createSurvivorFlapScenario('StatefulSet'),
  {
    name: 'readiness of a deferred single replica flaps',
    configure(config) {
      requireSurge(config);
      replaceCluster(config, 2, [
        createStatefulSet('db', { on: ['node-1'] }),
        createDeployment('web', { on: ['node-2', 'node-2'] }),
      ]);
    },
    run: (testRun) => expectLoneReplicaDeferred(testRun, testRun.sandbox.listPods('db')[0]!, 'cordon'),
  },
  {
    name: 'readiness of a single replica comes only after the run has started',
    configure: (config) => replaceCluster(config, 2, []),
    async run(testRun) {
      const { sandbox } = testRun;
      await sandbox.apply(createStatefulSet('db', { on: ['node-1'], startMs: Infinity }));
      await expectLoneReplicaDeferred(testRun, sandbox.listPods('db')[0]!, 'record');
    },
  },
  {
    name: 'readiness is lost to a crash on new machines during the soak',
    configure(config, random) {
      requireSurge(config);
      const workloads = ['node-1', 'node-2'].flatMap((node, index) => [
        createDeployment(`solo${index}`, { on: [node] }),
        random.pickOne([createDeployment, createReplicaSet])(`pair${index}`, { on: [node, node] }),
      ]);
      replaceCluster(config, 2, workloads);
    },
    async run(testRun) {
      const { sandbox, random } = testRun;
      const { fleet, audit } = sandbox;
      const oldNodes = fleet.listOutdated().map(({ name }) => name);
      const crashAfterMs = random.nextInt(1000, 3000);
      sandbox.kubelets.onPod = (_pod, { name }) => !oldNodes.includes(name) && { crashAfterMs };
      const settings = { canary: { soak: '8s' }, timeouts: { reschedule: '4s' } };
      const run = testRun.startCommand('run', { settings });
      await run.done;
      await waitUntil(() => audit.findEvents({ type: 'unready' }).length, 'a pod to crash on a new machine', 5000);
      const isServingOnOldNode = (pod: Manifest) =>
        isReady(pod) && !pod.metadata.deletionTimestamp && oldNodes.includes(pod.spec.nodeName);
      const workloads = Object.keys((await audit.report()).lowest);
      assert.deepEqual(
        {
          terminated: oldNodes.filter((name) => !fleet.get(name).alive),
          withoutOldReplica: workloads.filter((name) => !sandbox.listPods(name).some(isServingOnOldNode)),
        },
        { terminated: [], withoutOldReplica: [] },
      );
      await testRun.expectStoppedThenAbort(run);
    },
  },
];

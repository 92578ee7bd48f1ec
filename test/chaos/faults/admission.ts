import assert from 'node:assert/strict';
import type { RunningProcess } from '../../../sandbox/command-line.ts';
import { getObjectName, getObjectPath, type Manifest } from '../../../sandbox/kinds.ts';
import { createDeployment, createService } from '../../../sandbox/manifests.ts';
import { waitUntil } from '../../../sandbox/wait-until.ts';
import { replaceCluster } from '../cluster.ts';
import type { ChaosTestRun, Scenario } from '../test-run.ts';

const POLICY_NAME = 'chaos-policy';

interface UpdatePolicy {
  resource: 'nodes' | 'pods';
  /** CEL. An update is denied unless this is true. */
  expression: string;
  /** A merge patch that the policy denies. Its dry run shows whether the policy is in effect. */
  probe: { path: string; patch: Manifest };
}

/** Installs a ValidatingAdmissionPolicy until the sandbox stops. Resolves once the API server enforces it. */
async function installPolicy({ sandbox }: ChaosTestRun, { resource, expression, probe }: UpdatePolicy): Promise<void> {
  const { api } = sandbox;
  const metadata = { name: POLICY_NAME };
  const resourceRules = [{ operations: ['UPDATE'], apiGroups: [''], apiVersions: ['v1'], resources: [resource] }];
  const isEnforced = () =>
    api.request('PATCH', `${probe.path}?dryRun=All`, probe.patch).then(
      () => false,
      ({ message }: Error) => message.includes(POLICY_NAME),
    );
  await api.create({
    kind: 'ValidatingAdmissionPolicy',
    metadata,
    spec: { matchConstraints: { resourceRules }, validations: [{ expression }] },
  });
  await api.create({
    kind: 'ValidatingAdmissionPolicyBinding',
    metadata,
    spec: { policyName: POLICY_NAME, validationActions: ['Deny'] },
  });
  await waitUntil(isEnforced, `${POLICY_NAME} to be enforced`);
  sandbox.onStop(() => api.delete('ValidatingAdmissionPolicyBinding', POLICY_NAME));
}

/** Fails as soon as a denial is reported as a connection failure, which noderoll would retry with no deadline. */
async function waitForExit(run: RunningProcess): Promise<RunningProcess> {
  let hasExited = false;
  void run.done.then(() => {
    hasExited = true;
  });
  const findMisreport = () => /.*cluster-unreachable.*/.exec(run.stderr)?.[0];
  await waitUntil(() => hasExited || findMisreport(), 'the run to exit');
  assert.equal(findMisreport(), undefined, `A denied write was reported as: ${findMisreport()}`);
  return run;
}

const configure: Scenario['configure'] = (config, random) =>
  replaceCluster(config, 2, [
    createDeployment('solo', { on: [`node-${random.nextInt(1, 2)}`] }),
    createService('solo'),
    createDeployment('web', { on: ['node-1', 'node-2'] }),
  ]);

export const ADMISSION_FAULTS: Scenario[] = [
  {
    name: 'an admission policy denies node taints',
    configure,
    async run(testRun) {
      const taints = [{ key: 'example.com/probe', effect: 'PreferNoSchedule' }];
      await installPolicy(testRun, {
        resource: 'nodes',
        expression: "object.spec.?taints.orValue([]).all(taint, taint.key.startsWith('node.kubernetes.io/'))",
        probe: { path: getObjectPath('Node', 'node-1'), patch: { spec: { taints } } },
      });
      await testRun.expectDone(await waitForExit(testRun.startCommand()));
    },
  },
  {
    name: "an admission policy denies the handover's patch",
    configure,
    async run(testRun) {
      const path = getObjectPath('Pod', getObjectName(testRun.sandbox.listPods('solo')[0]!));
      await installPolicy(testRun, {
        resource: 'pods',
        expression: 'object.metadata.?labels == oldObject.metadata.?labels',
        probe: { path, patch: { metadata: { labels: { probe: 'true' } } } },
      });
      await testRun.expectStoppedThenAbort(await waitForExit(testRun.startCommand()), 'handover-refused');
    },
  },
];

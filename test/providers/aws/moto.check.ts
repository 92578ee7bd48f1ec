// Checks the provider's requests against moto, which is based on AWS's service models. Run `npm run test:moto`.
import { AutoScaling } from '@aws-sdk/client-auto-scaling';
import { EC2 } from '@aws-sdk/client-ec2';
import { afterAll, afterEach, beforeAll, expect, it } from 'vitest';
import type { Node } from '../../../src/model/node.ts';
import { findOrDownloadProgram } from '../../../src/process/find.ts';
import { type SupervisedProcess, spawnSupervised } from '../../../src/process/supervised-process.ts';
import { ProviderHost, waitUntil } from '../context.ts';
import { startLoopbackServer } from '../loopback.ts';
import { stubAwsEnv } from './fake-aws.ts';

const MOTO = { packages: ['moto'], installHint: "Install it with pip install 'moto[server]'." };
const ZONES = ['eu-west-1a', 'eu-west-1b'];

// moto does not implement this action, so a proxy responds to it and forwards all other requests.
const NO_REFRESHES =
  '<DescribeInstanceRefreshesResponse><DescribeInstanceRefreshesResult/></DescribeInstanceRefreshesResponse>';

let moto: SupervisedProcess;
let proxy: Awaited<ReturnType<typeof startLoopbackServer>>;
let account: { region: string; endpoint: string };

beforeAll(async () => {
  stubAwsEnv();
  moto = spawnSupervised(await findOrDownloadProgram('moto_server', MOTO), ['--host', '127.0.0.1', '--port', '0']);
  const endpoint = await waitUntil(() => /http:\/\/127\.0\.0\.1:\d+/.exec(moto.getOutputTail())![0]);
  proxy = await startLoopbackServer(async ({ headers }, body) => {
    if (body.includes('Action=DescribeInstanceRefreshes')) return { body: NO_REFRESHES };
    const response = await fetch(endpoint, { method: 'POST', body, headers: headers as Record<string, string> });
    return { status: response.status, body: await response.text() };
  });
  account = { region: 'eu-west-1', endpoint: proxy.url };
}, 900_000);

afterEach(({ onTestFailed }) => onTestFailed(() => console.error(moto.getOutputTail())));
afterAll(() => Promise.all([proxy?.close(), moto?.stop()]));

async function describeGroup(name: string) {
  const response = await new AutoScaling(account).describeAutoScalingGroups({ AutoScalingGroupNames: [name] });
  return response.AutoScalingGroups![0]!;
}

async function startProvider(name: string, config: object) {
  const nodes = (await describeGroup(name)).Instances!.map(
    (instance) =>
      ({
        name: instance.InstanceId,
        providerID: `aws:///${instance.AvailabilityZone}/${instance.InstanceId}`,
        labels: {},
      }) as Node,
  );
  return new ProviderHost(
    { ...config, endpoint: account.endpoint },
    { getPoolNodes: () => nodes, getAllNodes: () => nodes },
  ).start();
}

it('finds, grows, shrinks and restores a group with a launch template', async () => {
  const ec2 = new EC2(account);
  const ImageId = (await ec2.describeImages({})).Images![0]!.ImageId;
  const LaunchTemplateData = { ImageId, InstanceType: 'm5.large' as const };
  const { LaunchTemplateId } = (await ec2.createLaunchTemplate({ LaunchTemplateName: 'nodes', LaunchTemplateData }))
    .LaunchTemplate!;
  await new AutoScaling(account).createAutoScalingGroup({
    AutoScalingGroupName: 'workers & <more>',
    LaunchTemplate: { LaunchTemplateId, Version: '$Latest' },
    AvailabilityZones: ZONES,
    MinSize: 1,
    MaxSize: 1,
  });
  await ec2.createLaunchTemplateVersion({ LaunchTemplateId, LaunchTemplateData });
  const provider = await startProvider('workers & <more>', { type: 'aws', raiseMaxSize: true });
  const resolvedTarget = await provider.resolveTarget();
  expect(resolvedTarget).toMatchObject({ group: 'workers & <more>', target: [{ version: `${LaunchTemplateId}:2` }] });
  const [old] = (await provider.listInventory(resolvedTarget)).machines;
  expect(old).toMatchObject({ state: 'running', version: `${LaunchTemplateId}:1`, outdated: true });
  expect((await provider.runPreflight!(resolvedTarget, 1)).blockers).toEqual([]);

  await provider.prepare!(resolvedTarget, 1);
  await provider.launch!(resolvedTarget, { key: 'key-a' });
  expect(await describeGroup(resolvedTarget.group)).toMatchObject({
    DesiredCapacity: 2,
    MaxSize: 2,
    SuspendedProcesses: [{ ProcessName: 'AZRebalance' }],
  });
  await provider.terminate!(resolvedTarget, old!);
  await provider.restore!(resolvedTarget);
  expect((await provider.listInventory(resolvedTarget)).machines).toMatchObject([{ key: 'key-a' }]);
  expect(await describeGroup(resolvedTarget.group)).toMatchObject({
    DesiredCapacity: 1,
    MaxSize: 1,
    SuspendedProcesses: [],
  });

  await provider.prepare!(await provider.resolveRollbackTarget(resolvedTarget), 1);
  expect((await describeGroup(resolvedTarget.group)).LaunchTemplate).toMatchObject({ LaunchTemplateId, Version: '1' });
});

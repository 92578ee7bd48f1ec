import type { Activity, AutoScalingGroup, Instance } from '@aws-sdk/client-auto-scaling';
import type { Node } from '../../model/node.ts';
import { CloudError } from '../shared/cloud-error.ts';
import { getInstanceId } from './provider-id.ts';
import { type AwsSession, fetchAllPages } from './session.ts';

export type Group = AutoScalingGroup & {
  AutoScalingGroupName: string;
  DesiredCapacity: number;
  MinSize: number;
  MaxSize: number;
};

const ACTIVE_REFRESH_STATUSES = ['Pending', 'InProgress', 'Baking', 'Cancelling', 'RollbackInProgress'];

export async function describeGroup(session: AwsSession, name: string): Promise<Group> {
  const pages = await fetchAllPages((NextToken) =>
    session.scaling.describeAutoScalingGroups({ AutoScalingGroupNames: [name], NextToken }),
  );
  const [group] = pages.flatMap((page) => page.AutoScalingGroups ?? []);
  if (!group) throw new CloudError(`This account has no Auto Scaling group ${name} in ${session.region}.`, 404);
  return group as Group;
}

/** Returns the groups that contain `nodes`. Instances listed by a group that was already fetched need no request. */
export async function findGroupsByNodes(session: AwsSession, nodes: readonly Node[]): Promise<Group[]> {
  const groups = new Map<string, Group>();
  let unresolvedIds = nodes.flatMap((node) => getInstanceId(node) ?? []);
  while (unresolvedIds.length > 0) {
    const InstanceIds = unresolvedIds.splice(0, 50);
    const pages = await fetchAllPages((NextToken) =>
      session.scaling.describeAutoScalingInstances({ InstanceIds, NextToken }),
    );
    for (const { AutoScalingGroupName: name = '' } of pages.flatMap((page) => page.AutoScalingInstances ?? [])) {
      if (groups.has(name)) continue;
      const group = await describeGroup(session, name);
      groups.set(name, group);
      const members = new Set(group.Instances?.map(({ InstanceId }) => InstanceId));
      unresolvedIds = unresolvedIds.filter((id) => !members.has(id));
    }
  }
  return [...groups.values()];
}

export async function isRefreshing(session: AwsSession, AutoScalingGroupName: string): Promise<boolean> {
  const pages = await fetchAllPages((NextToken) =>
    session.scaling.describeInstanceRefreshes({ AutoScalingGroupName, NextToken }),
  );
  return pages.some((page) =>
    page.InstanceRefreshes?.some(({ Status }) => ACTIVE_REFRESH_STATUSES.includes(`${Status}`)),
  );
}

export async function listWarmInstances(session: AwsSession, group: Group): Promise<Instance[]> {
  if (!group.WarmPoolConfiguration) return [];
  const { AutoScalingGroupName } = group;
  const pages = await fetchAllPages((NextToken) =>
    session.scaling.describeWarmPool({ AutoScalingGroupName, NextToken }),
  );
  return pages
    .flatMap((page) => page.Instances ?? [])
    .filter((instance) => !instance.LifecycleState?.includes('Terminat'));
}

/** Returns the group's recent launch activities, newest first. */
export async function listLaunchActivities(session: AwsSession, AutoScalingGroupName: string): Promise<Activity[]> {
  const { Activities = [] } = await session.scaling.describeScalingActivities({ AutoScalingGroupName, MaxRecords: 20 });
  return Activities.filter(({ Description }) => Description?.startsWith('Launching'));
}

/** Returns the error of the group's latest launch activity, if it failed. */
export async function getLaunchFailure(
  session: AwsSession,
  AutoScalingGroupName: string,
): Promise<{ message: string; at?: number } | undefined> {
  const [latest] = await listLaunchActivities(session, AutoScalingGroupName);
  if (latest?.StatusCode !== 'Failed' && latest?.StatusCode !== 'Cancelled') return undefined;
  return {
    message: `${latest.StatusMessage ?? latest.Description}`,
    at: (latest.EndTime ?? latest.StartTime)?.getTime(),
  };
}

export function getTag(group: Group, key: string): string | undefined {
  return group.Tags?.find(({ Key }) => Key === key)?.Value;
}

export function isSuspended(group: Group, process: string): boolean {
  return group.SuspendedProcesses?.some(({ ProcessName }) => ProcessName === process) ?? false;
}

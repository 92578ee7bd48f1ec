import type { ProtectablePool } from '../shared/scale-in-protection.ts';
import { describeGroup, listLaunchActivities } from './group.ts';
import { getMachineState, isMember } from './instances.ts';
import type { AwsSession } from './session.ts';
import type { SizeLimits } from './size-limits.ts';

const MAX_PROTECTION_BATCH_SIZE = 50;
const TERMINAL_STATUS_CODES = ['Successful', 'Failed', 'Cancelled'];

export function createProtectableGroup(
  session: AwsSession,
  AutoScalingGroupName: string,
  sizeLimits: SizeLimits,
): ProtectablePool {
  return {
    async readSnapshot() {
      // Activities are read first, so the instance of a finished activity is in the group.
      const activities = await listLaunchActivities(session, AutoScalingGroupName);
      const group = await describeGroup(session, AutoScalingGroupName);
      const machines = (group.Instances ?? []).filter(isMember).map((instance) => ({
        id: `${instance.InstanceId}`,
        state: getMachineState(instance),
        outdated: false,
        isProtected: instance.ProtectedFromScaleIn === true,
      }));
      return {
        size: group.DesiredCapacity,
        machines,
        isScaling: activities.some(
          ({ StatusCode, Description }) =>
            !TERMINAL_STATUS_CODES.includes(`${StatusCode}`) && !machines.some(({ id }) => Description?.includes(id)),
        ),
        async setSize(DesiredCapacity) {
          await sizeLimits.extendToInclude(group, DesiredCapacity);
          await session.writer.setDesiredCapacity({ AutoScalingGroupName, DesiredCapacity });
        },
      };
    },
    async setProtection(instanceIds, ProtectedFromScaleIn) {
      for (let index = 0; index < instanceIds.length; index += MAX_PROTECTION_BATCH_SIZE) {
        const InstanceIds = instanceIds.slice(index, index + MAX_PROTECTION_BATCH_SIZE);
        await session.writer.setInstanceProtection({ AutoScalingGroupName, InstanceIds, ProtectedFromScaleIn });
      }
    },
  };
}

import { createHash } from 'node:crypto';
import type { Logger } from 'pino';
import type { LaunchRequest } from '../../model/provider.ts';
import { CloudError } from '../shared/cloud-error.ts';
import type { Group } from './group.ts';
import { type AwsSession, hasCode } from './session.ts';

const UNAVAILABLE_ERROR_CODES = /^(UnsupportedOperation|InvalidAction|AccessDenied|UnauthorizedOperation)/;

/** `LaunchInstances` does not support launch configurations, warm pools, or a mix of Spot and On-Demand. */
export function supportsLaunchInstances(group: Group): boolean {
  const { OnDemandBaseCapacity: base = 0, OnDemandPercentageAboveBaseCapacity: onDemandPercentage = 100 } =
    group.MixedInstancesPolicy?.InstancesDistribution ?? {};
  const hasSinglePurchaseOption = onDemandPercentage === 100 || (onDemandPercentage === 0 && base === 0);
  return !group.LaunchConfigurationName && !group.WarmPoolConfiguration && hasSinglePurchaseOption;
}

/** Adds one instance. Prefers `LaunchInstances`, which selects the zone and cannot overwrite a concurrent resize. */
export class Launcher {
  private isLaunchInstancesAvailable = true;
  /** Failures by launch key. AWS caches the response to a `ClientToken` for 8 hours, so a retry needs a new token. */
  private readonly failureCounts = new Map<string, number>();
  private readonly session: AwsSession;
  private readonly log: Logger;

  constructor(session: AwsSession, log: Logger) {
    this.session = session;
    this.log = log;
  }

  canSelectZone(group: Group): boolean {
    return this.isLaunchInstancesAvailable && supportsLaunchInstances(group);
  }

  /** Returns the instance ID if AWS reports it. */
  async launch(group: Group, { key, zone }: LaunchRequest): Promise<string | undefined> {
    const { AutoScalingGroupName, AvailabilityZones = [] } = group;
    const launchZone =
      AvailabilityZones.length === 1 ? AvailabilityZones[0] : AvailabilityZones.find((candidate) => candidate === zone);
    if (launchZone && this.canSelectZone(group)) {
      try {
        return await this.launchInZone(AutoScalingGroupName, launchZone, key);
      } catch (error) {
        if (!hasCode(error, UNAVAILABLE_ERROR_CODES)) throw error;
        this.isLaunchInstancesAvailable = false;
        this.log.warn(`${error.message} Falling back to SetDesiredCapacity, so AWS selects each new instance's zone.`);
      }
    }
    await this.session.writer.setDesiredCapacity({ AutoScalingGroupName, DesiredCapacity: group.DesiredCapacity + 1 });
    return undefined;
  }

  private async launchInZone(AutoScalingGroupName: string, zone: string, key: string): Promise<string> {
    const failureCount = this.failureCounts.get(key) ?? 0;
    const { Instances, Errors = [] } = await this.session.writer.launchInstances({
      AutoScalingGroupName,
      AvailabilityZones: [zone],
      RequestedCapacity: 1,
      RetryStrategy: 'none',
      ClientToken: createHash('sha256').update([AutoScalingGroupName, zone, key, failureCount].join('/')).digest('hex'),
    });
    const [id] = Instances?.flatMap(({ InstanceIds }) => InstanceIds ?? []) ?? [];
    if (id) return id;
    // With no instance and no error in the response, the launch may still be in progress.
    if (Errors.length === 0) throw new CloudError(`LaunchInstances returned no instance ID and no error for ${zone}.`);
    this.failureCounts.set(key, failureCount + 1);
    const reasons = new Set(Errors.map(({ ErrorCode, ErrorMessage }) => `${ErrorCode}: ${ErrorMessage}`));
    throw new CloudError(`LaunchInstances failed in ${zone}: ${[...reasons].join(' ')}`, 409);
  }
}

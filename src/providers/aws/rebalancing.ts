import type { ProviderContext } from '../provider.ts';
import { computeZoneSkew, selectExcessMachineIds } from '../shared/zone-balance.ts';
import { type Group, isSuspended } from './group.ts';
import { isMember } from './instances.ts';
import type { AwsSession } from './session.ts';

const PROCESS = 'AZRebalance';
/**
 * After `ResumeProcesses`, reads may show the process as suspended for this long. A rollback can start in that time.
 */
const MAX_READ_LAG_MS = 30_000;

/** While suspended by noderoll, `skew` is the zone skew at suspension. Afterwards only `resumedAt` is set. */
type Suspension = { skew?: number; resumedAt?: number };

function groupInstanceIdsByZone({ AvailabilityZones = [], Instances = [] }: Group): string[][] {
  const live = Instances.filter(
    (instance) => isMember(instance) && !instance.LifecycleState?.startsWith('Terminating'),
  );
  return AvailabilityZones.map((zone) =>
    live.flatMap((instance) => (instance.AvailabilityZone === zone ? `${instance.InstanceId}` : [])),
  );
}

export function isRebalancingEnabled(group: Group): boolean {
  return (group.AvailabilityZones?.length ?? 0) > 1 && !isSuspended(group, PROCESS);
}

/** Suspends and resumes `AZRebalance`, which terminates instances without draining them when zones are imbalanced. */
export class ZoneRebalancing {
  private readonly key: string;
  private readonly process: { AutoScalingGroupName: string; ScalingProcesses: string[] };
  private readonly session: AwsSession;
  private readonly name: string;
  private readonly context: ProviderContext;

  constructor(session: AwsSession, name: string, context: ProviderContext) {
    this.session = session;
    this.name = name;
    this.context = context;
    this.key = `suspended/aws/${name}`;
    this.process = { AutoScalingGroupName: name, ScalingProcesses: [PROCESS] };
  }

  get isSuspendedByRollout(): boolean {
    return this.suspension.skew !== undefined;
  }

  async suspend(group: Group): Promise<void> {
    if (!isRebalancingEnabled(group) && Date.now() > (this.suspension.resumedAt ?? 0) + MAX_READ_LAG_MS) return;
    if (!this.isSuspendedByRollout)
      await this.context.providerState.set(this.key, { skew: computeZoneSkew(groupInstanceIdsByZone(group)) });
    await this.session.writer.suspendProcesses(this.process);
  }

  /** Returns the instances that raise the zone skew above both its initial value and 1, the skew that AWS tolerates. */
  findExcessInstanceIds(group: Group): string[] {
    const { skew } = this.suspension;
    return skew === undefined ? [] : selectExcessMachineIds(Math.max(1, skew), groupInstanceIdsByZone(group));
  }

  async resume(group: Group): Promise<void> {
    if (!this.isSuspendedByRollout) return;
    if (this.findExcessInstanceIds(group).length > 0) {
      this.context.log.warn(
        `${PROCESS} stays suspended in ${this.name}: its zones are imbalanced, so AWS would terminate undrained nodes. Finish ` +
          `the rollout, or balance the zones and run: aws autoscaling resume-processes --scaling-processes ${PROCESS} ` +
          `--auto-scaling-group-name ${this.name}`,
      );
      return;
    }
    await this.session.writer.resumeProcesses(this.process);
    await this.context.providerState.set(this.key, { resumedAt: Date.now() });
  }

  private get suspension(): Suspension {
    return (this.context.providerState.get(this.key) ?? {}) as Suspension;
  }
}

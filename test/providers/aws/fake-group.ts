import { AwsApiError } from './query-protocol.ts';

export const ZONES = ['eu-west-1a', 'eu-west-1b', 'eu-west-1c'];

export interface Template {
  versions: { image: string }[];
  default: number;
}

export interface Catalog {
  templates: Record<string, Template>;
  parameters: Record<string, string>;
  sequenceNumber: number;
  capacityError?: string;
}

export function resolveVersionNumber(template: Template, version = '$Default') {
  return { $Latest: template.versions.length, $Default: template.default }[version] ?? Number(version);
}

/** An Auto Scaling group, as the user guide describes it. Field names are those on the wire. */
export class FakeGroup {
  settings: any;
  instances: any[] = [];
  warm: any[] = [];
  activities: any[] = [];
  refreshes: { Status: string }[] = [];
  suspended = new Set<string>();
  hooks = { launch: false, terminate: false };
  /** IDs of the instances that the group itself selected for termination, without a drain. */
  readonly scaledInIds: string[] = [];
  private readonly catalog: Catalog;

  constructor(catalog: Catalog, settings: object) {
    this.catalog = catalog;
    this.settings = { MinSize: 0, MaxSize: 9, DesiredCapacity: 0, AvailabilityZones: ZONES, Tags: [], ...settings };
  }

  get live() {
    return this.instances.filter(({ LifecycleState }) => /^(Pending|InService)/.test(LifecycleState));
  }

  createInstance(zone: string) {
    const { MixedInstancesPolicy: mixed, LaunchTemplate, LaunchConfigurationName } = this.settings;
    const overrides = mixed?.LaunchTemplate.Overrides ?? [];
    const sequenceNumber = ++this.catalog.sequenceNumber;
    const override = overrides[sequenceNumber % overrides.length] ?? {};
    const from =
      override.LaunchTemplateSpecification ?? mixed?.LaunchTemplate.LaunchTemplateSpecification ?? LaunchTemplate;
    const template = from && this.catalog.templates[from.LaunchTemplateId];
    const number = from && resolveVersionNumber(template, from.Version);
    const image = template?.versions[number - 1].image;
    return {
      InstanceId: `i-${sequenceNumber.toString(16).padStart(17, '0')}`,
      InstanceType: override.InstanceType ?? 'm5.large',
      AvailabilityZone: zone,
      LifecycleState: 'Pending',
      HealthStatus: 'Healthy',
      ProtectedFromScaleIn: this.settings.NewInstancesProtectedFromScaleIn ?? false,
      LaunchConfigurationName,
      LaunchTemplate: from && { LaunchTemplateId: from.LaunchTemplateId, Version: `${number}` },
      ec2: { number, image: this.catalog.parameters[image] ?? image },
    };
  }

  resize(size: number) {
    const { MinSize, MaxSize } = this.settings;
    if (size > MaxSize || size < MinSize) {
      throw new AwsApiError(
        'ValidationError',
        `Desired capacity ${size} is outside the limits ${MinSize} to ${MaxSize}.`,
      );
    }
    this.settings.DesiredCapacity = size;
  }

  terminateInstance(instance: any) {
    instance.LifecycleState = this.hooks.terminate ? 'Terminating:Wait' : 'Terminating';
  }

  /** Runs one iteration of the group's reconciliation. */
  tick() {
    this.instances = this.instances.filter(({ LifecycleState }) => LifecycleState !== 'Terminating');
    for (const instance of this.instances) {
      if (instance.LifecycleState === 'Terminating:Wait') this.terminateInstance(instance);
      if (!instance.LifecycleState.startsWith('Pending')) continue;
      instance.LifecycleState = this.hooks.launch ? 'Pending:Wait' : 'InService';
    }
    const getZoneInstances = (zone: string) => this.live.filter((instance) => instance.AvailabilityZone === zone);
    const zones: string[] = this.settings.AvailabilityZones.toSorted(
      (a, b) => getZoneInstances(a).length - getZoneInstances(b).length,
    );
    const [smallestZone, largestZoneInstances] = [zones[0]!, getZoneInstances(zones.at(-1)!)];
    const vacancyCount = this.settings.DesiredCapacity - this.live.length;
    const uneven =
      largestZoneInstances.length - getZoneInstances(smallestZone).length > 1 && !this.suspended.has('AZRebalance');
    if (vacancyCount > 0) this.launch(smallestZone);
    else if (vacancyCount < 0 || uneven) {
      // The default termination policy selects the oldest unprotected instance of the largest zone that has one.
      const terminationTarget = zones
        .toReversed()
        .flatMap(getZoneInstances)
        .find((instance) => !instance.ProtectedFromScaleIn || instance.LifecycleState !== 'InService');
      if (!terminationTarget) return;
      this.scaledInIds.push(terminationTarget.InstanceId);
      this.terminateInstance(terminationTarget);
    }
  }

  /** Starts a launch whose instance is not listed until the returned function is called. */
  startSlowLaunch() {
    const activity = { Description: 'Launching a new EC2 instance', StatusCode: 'InProgress' };
    this.activities.unshift(activity);
    return () => {
      this.instances.push(this.createInstance(ZONES[0]!));
      activity.StatusCode = 'Successful';
    };
  }

  private launch(zone: string) {
    const { capacityError } = this.catalog;
    if (!capacityError)
      this.instances.push({ ...(this.warm.shift() ?? this.createInstance(zone)), LifecycleState: 'Pending' });
    const outcome = { StatusCode: capacityError ? 'Failed' : 'Successful', StatusMessage: capacityError };
    const activity = { Description: 'Launching a new EC2 instance', StartTime: new Date(Date.now()), ...outcome };
    const retained = this.activities.filter(({ StatusCode }, index) => index < 5 || StatusCode === 'InProgress');
    this.activities = [activity, ...retained];
  }
}

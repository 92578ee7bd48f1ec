import type { Instance } from '@aws-sdk/client-auto-scaling';
import type { Machine } from '../../model/provider.ts';
import { formatProviderId } from './provider-id.ts';
import { type AwsSession, fetchAllPages } from './session.ts';
import { formatConfigurationVersion, type LaunchTarget, matchesTarget } from './target.ts';

/** Instances in these states do not count toward `DesiredCapacity`, so terminating one must not decrement it. */
const NON_MEMBER_STATES = /Standby|Detach|Warmed|^Terminated$/;

type InstanceDetails = { image?: string; templateVersion?: string };

export function isMember({ LifecycleState = 'Pending' }: Instance): boolean {
  return !NON_MEMBER_STATES.test(LifecycleState);
}

export function getMachineState({ LifecycleState = 'Pending' }: Instance): Machine['state'] {
  if (LifecycleState.startsWith('Terminating')) return 'terminating';
  return LifecycleState.startsWith('Pending') ? 'pending' : 'running';
}

function getStatusMessage({ LifecycleState, HealthStatus }: Instance): string | undefined {
  if (LifecycleState?.endsWith(':Wait')) return `It is waiting for a lifecycle hook in ${LifecycleState}.`;
  if (LifecycleState === 'Terminating:Retained') return 'Its termination hook was abandoned, so the group retains it.';
  return HealthStatus?.toLowerCase() === 'unhealthy' ? 'Auto Scaling reports it unhealthy.' : undefined;
}

function hasAlias({ LaunchTemplate }: Instance): boolean {
  return LaunchTemplate !== undefined && !/^\d+$/.test(LaunchTemplate.Version ?? '');
}

/** Classifies instances against a target. Fields that Auto Scaling omits are fetched from EC2, once per instance. */
export class InstanceClassifier {
  private readonly details = new Map<string, InstanceDetails>();
  private readonly session: AwsSession;

  constructor(session: AwsSession) {
    this.session = session;
  }

  async toMachines(instances: readonly Instance[], target: LaunchTarget): Promise<Machine[]> {
    const comparesImages = target.some(({ image }) => image !== undefined);
    const lacksDetails = (instance: Instance): boolean =>
      (comparesImages || hasAlias(instance)) && !this.details.has(`${instance.InstanceId}`);
    await this.fetchDetails(instances.filter(lacksDetails).map(({ InstanceId }) => `${InstanceId}`));
    return instances.map((instance) => {
      const id = `${instance.InstanceId}`;
      const zone = instance.AvailabilityZone;
      const commonFields = { id, zone, providerID: formatProviderId(zone, id), message: getStatusMessage(instance) };
      const state = getMachineState(instance);
      // EC2 lists a new instance later than Auto Scaling does.
      if (lacksDetails(instance))
        return { ...commonFields, state: state === 'running' ? 'pending' : state, outdated: false };
      const version = this.getVersion(instance);
      const actual = { version, type: instance.InstanceType, image: instance.ImageId ?? this.details.get(id)?.image };
      return { ...commonFields, state, version, outdated: !matchesTarget(actual, target) };
    });
  }

  private getVersion(instance: Instance): string | undefined {
    const { LaunchTemplate: template, LaunchConfigurationName: configuration } = instance;
    if (!template) return configuration && formatConfigurationVersion(configuration);
    const number = hasAlias(instance) ? this.details.get(`${instance.InstanceId}`)?.templateVersion : template.Version;
    return number && `${template.LaunchTemplateId}:${number}`;
  }

  private async fetchDetails(ids: string[]): Promise<void> {
    // Uses a filter because `InstanceIds` fails the whole request if EC2 does not list one of them yet.
    while (ids.length > 0) {
      const Filters = [{ Name: 'instance-id', Values: ids.splice(0, 200) }];
      const pages = await fetchAllPages((NextToken) => this.session.ec2.describeInstances({ Filters, NextToken }));
      const found = pages.flatMap((page) => page.Reservations ?? []).flatMap((instance) => instance.Instances ?? []);
      for (const { InstanceId, ImageId, Tags } of found) {
        const templateVersion = Tags?.find(({ Key }) => Key === 'aws:ec2launchtemplate:version')?.Value;
        this.details.set(`${InstanceId}`, { image: ImageId, templateVersion });
      }
    }
  }
}

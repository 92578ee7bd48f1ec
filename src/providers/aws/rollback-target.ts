import pRetry from 'p-retry';
import { InputError } from '../../model/errors.ts';
import { describeGroup, type Group } from './group.ts';
import { type AwsSession, hasCode } from './session.ts';
import { type LaunchTarget, parseVersion, resolveLaunchTarget, resolveTemplate } from './target.ts';

/**
 * Returns the target that makes `group` launch `version` again. If impossible, throws `InputError` with manual steps.
 */
export async function resolvePreviousTarget(
  session: AwsSession,
  group: Group,
  current: LaunchTarget,
  version: string | undefined,
): Promise<LaunchTarget> {
  const throwInputError = (reason: string): never => {
    throw new InputError(
      `${reason}, so noderoll cannot roll ${group.AutoScalingGroupName} back. Restore its previous launch settings ` +
        '(aws autoscaling update-auto-scaling-group), then run a rollout under a new name.',
    );
  };
  if (version === undefined) return throwInputError('No instance had a previous launch template or configuration');
  if (current.some((instanceTemplate) => instanceTemplate.version === version))
    throwInputError('Only the image or the instance types changed');
  const overrides = group.MixedInstancesPolicy?.LaunchTemplate?.Overrides ?? [];
  if (overrides.some((override) => override.LaunchTemplateSpecification || override.ImageId)) {
    throwInputError('Its MixedInstancesPolicy overrides set their own template or image');
  }
  const { template } = parseVersion(version);
  if (!template)
    return group.MixedInstancesPolicy
      ? throwInputError('It used a launch configuration and now has a MixedInstancesPolicy')
      : [{ version }];
  const instanceTemplate = await resolveTemplate(session, template).catch((error) =>
    hasCode(error, /NotFound/)
      ? throwInputError(`The previous launch template ${version} no longer exists`)
      : Promise.reject(error),
  );
  if (instanceTemplate.image) throwInputError(`${version} takes its image from a parameter, which may have changed`);
  return current.map(({ type }) => ({ version, ...(type && { type }) }));
}

/** Sets the launch template or configuration of `group` to `version`, and changes no other setting. */
export async function setLaunchVersion(session: AwsSession, group: Group, version: string): Promise<void> {
  const { AutoScalingGroupName, MixedInstancesPolicy: mixed } = group;
  const { template, configuration } = parseVersion(version);
  const change = mixed
    ? {
        MixedInstancesPolicy: {
          ...mixed,
          LaunchTemplate: { ...mixed.LaunchTemplate, LaunchTemplateSpecification: template },
        },
      }
    : { LaunchTemplate: template, LaunchConfigurationName: configuration };
  await session.writer.updateAutoScalingGroup({ AutoScalingGroupName, ...change });
  // Reads lag behind writes, and the next launch validates the group's template.
  const assertVersionVisible = async (): Promise<void> => {
    const [visibleTemplate] = await resolveLaunchTarget(session, await describeGroup(session, AutoScalingGroupName));
    if (visibleTemplate?.version !== version)
      throw new Error(`${AutoScalingGroupName} does not report version ${version} yet.`);
  };
  await pRetry(assertVersionVisible, { retries: 6, minTimeout: 100 });
}

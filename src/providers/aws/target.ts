import type { LaunchTemplateSpecification } from '@aws-sdk/client-auto-scaling';
import { CloudError } from '../shared/cloud-error.ts';
import type { Group } from './group.ts';
import type { AwsSession } from './session.ts';

/** One combination of launch settings. An undefined field matches any value. */
export type InstanceTemplate = {
  /** `lt-0abc:7` for a launch template's version, or `launch-configuration:NAME`. */
  version: string;
  type?: string;
  /** Set if the image can change within one `version`: a Systems Manager parameter or an override. */
  image?: string;
};

/** An instance is up to date if it matches any of these. */
export type LaunchTarget = InstanceTemplate[];

const CONFIGURATION_PREFIX = 'launch-configuration:';

export function formatConfigurationVersion(name: string): string {
  return CONFIGURATION_PREFIX + name;
}

export function parseVersion(version: string): { configuration?: string; template?: LaunchTemplateSpecification } {
  if (version.startsWith(CONFIGURATION_PREFIX)) return { configuration: version.slice(CONFIGURATION_PREFIX.length) };
  const [LaunchTemplateId, Version] = version.split(':');
  return { template: { LaunchTemplateId, Version } };
}

export function matchesTarget(actual: Partial<InstanceTemplate>, target: LaunchTarget): boolean {
  return target.some(
    ({ version, type = actual.type, image = actual.image }) =>
      version === actual.version && type === actual.type && image === actual.image,
  );
}

export function describeTarget(target: LaunchTarget): string {
  return [...new Set(target.map(({ version, image }) => (image ? `${version} (${image})` : version)))].join(', ');
}

/** Resolves `$Latest`, `$Default` and an image parameter to their current values. */
export async function resolveTemplate(
  session: AwsSession,
  template: LaunchTemplateSpecification,
): Promise<InstanceTemplate> {
  const { LaunchTemplateId, LaunchTemplateName, Version } = template;
  const identifier = LaunchTemplateId ? { LaunchTemplateId } : { LaunchTemplateName };
  const describe = async (
    version: string,
    ResolveAlias?: true,
  ): Promise<{ id: string; number: string; image?: string }> => {
    const response = await session.ec2.describeLaunchTemplateVersions({
      ...identifier,
      Versions: [version],
      ResolveAlias,
    });
    const [found] = response.LaunchTemplateVersions ?? [];
    if (!found)
      throw new CloudError(`Launch template ${LaunchTemplateId ?? LaunchTemplateName} has no version ${version}.`, 404);
    return {
      id: `${found.LaunchTemplateId}`,
      number: `${found.VersionNumber}`,
      image: found.LaunchTemplateData?.ImageId,
    };
  };
  const { id, number, image } = await describe(Version || '$Default');
  const version = `${id}:${number}`;
  return image?.startsWith('resolve:ssm:') ? { version, image: (await describe(number, true)).image } : { version };
}

/** Returns the templates that `group` currently launches from. */
export async function resolveLaunchTarget(session: AwsSession, group: Group): Promise<LaunchTarget> {
  const { LaunchTemplateSpecification: shared, Overrides = [] } = group.MixedInstancesPolicy?.LaunchTemplate ?? {};
  const base = group.LaunchTemplate ?? shared;
  if (!base) return [{ version: formatConfigurationVersion(`${group.LaunchConfigurationName}`) }];
  const resolved = new Map<string, InstanceTemplate>();
  const target: LaunchTarget = [];
  for (const { InstanceType, ImageId, LaunchTemplateSpecification: template = base } of Overrides.length
    ? Overrides
    : [{}]) {
    const key = JSON.stringify(template);
    const instanceTemplate = resolved.get(key) ?? (await resolveTemplate(session, template));
    resolved.set(key, instanceTemplate);
    target.push({
      ...instanceTemplate,
      ...(InstanceType && { type: InstanceType }),
      ...(ImageId && { image: ImageId }),
    });
  }
  return target;
}

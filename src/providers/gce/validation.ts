import type { GroupSettings, InstanceGroup } from '../google/instance-group.ts';

/** Returns an error message, including the fix, if the group's configuration is unsupported. */
export function getValidationError(group: InstanceGroup, settings: GroupSettings): string | undefined {
  const { name } = group.ref;
  if (settings.updatePolicy?.type === 'PROACTIVE') {
    return (
      `The update policy of ${name} is PROACTIVE, so Compute Engine replaces its instances itself, with no drain. ` +
      `Change it: gcloud compute instance-groups managed update ${group.cliFlags} --update-policy-type opportunistic`
    );
  }
  if ((settings.versions?.length ?? 0) > 1) {
    return (
      `${name} is in a canary update between two templates, so a new instance could use either. ` +
      `Set one: gcloud compute instance-groups managed set-instance-template ${group.cliFlags} --template TEMPLATE`
    );
  }
  if (
    Object.values(settings.statefulPolicy?.preservedState ?? {}).some(
      (entries) => Object.keys(entries ?? {}).length > 0,
    )
  ) {
    return `${name} has a statefulPolicy, and a replacement would not inherit disks or addresses. Use provider.type: command.`;
  }
  return undefined;
}

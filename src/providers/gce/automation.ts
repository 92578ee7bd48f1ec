import type { GroupSettings, InstanceGroup } from '../google/instance-group.ts';
import { getLastSegment } from '../google/session.ts';
import type { ProviderContext } from '../provider.ts';
import { findImbalancedMachineIds } from '../shared/zone-balance.ts';

/** The original settings that noderoll disabled and must restore. */
type SuspendedAutomation = { autoscalerMode?: string; redistribution?: boolean };

function isRedistributionEnabled(group: InstanceGroup, { updatePolicy }: GroupSettings): boolean {
  return group.isRegional && updatePolicy?.instanceRedistributionType !== 'NONE';
}

/** Suspends the autoscaler and zone redistribution. Both delete undrained instances and prevent `createInstances`. */
export class GroupAutomation {
  private readonly key: string;
  private readonly group: InstanceGroup;
  private readonly context: ProviderContext;

  constructor(group: InstanceGroup, context: ProviderContext) {
    this.group = group;
    this.context = context;
    this.key = `suspended/gce/${group.ref.location}/${group.ref.name}`;
  }

  async getEnabledAutomation(settings: GroupSettings): Promise<SuspendedAutomation> {
    const mode = await this.group.getAutoscalerMode(settings);
    return {
      ...(mode !== undefined && mode !== 'OFF' && { autoscalerMode: mode }),
      ...(isRedistributionEnabled(this.group, settings) && { redistribution: true }),
    };
  }

  async suspend(settings: GroupSettings): Promise<void> {
    const enabledAutomation = await this.getEnabledAutomation(settings);
    if (!enabledAutomation.autoscalerMode && !enabledAutomation.redistribution) return;
    await this.context.providerState.set(this.key, { ...enabledAutomation, ...this.suspended });
    // The autoscaler is disabled first, because an autoscaled group requires redistribution.
    if (enabledAutomation.autoscalerMode) await this.group.setAutoscalerMode(settings, 'OFF');
    if (enabledAutomation.redistribution) await this.group.setRedistribution('NONE');
  }

  /** Returns the instances that redistribution would delete if it were enabled. */
  async findImbalancedIds(): Promise<string[]> {
    if (!this.suspended?.redistribution) return [];
    const zones = (await this.group.getSettings()).distributionPolicy?.zones?.map(({ zone }) => getLastSegment(zone));
    return findImbalancedMachineIds(await this.group.listMachines(), zones ?? []);
  }

  async resume(): Promise<void> {
    const { suspended, group } = this;
    if (!suspended) return;
    const settings = await group.getSettings();
    if (suspended.redistribution && !isRedistributionEnabled(group, settings)) {
      if ((await this.findImbalancedIds()).length > 0) {
        // Scale-in requires redistribution, but `ONLY_SCALE_OUT` does not.
        if (suspended.autoscalerMode) await group.setAutoscalerMode(settings, 'ONLY_SCALE_OUT');
        const autoscaler = suspended.autoscalerMode ? ` Then set its autoscaler to ${suspended.autoscalerMode}.` : '';
        this.context.log.warn(
          `Redistribution remains disabled for ${group.ref.name}: its zones are imbalanced, so it would delete undrained nodes. ` +
            `Balance the zones and run: gcloud compute instance-groups managed update ${group.cliFlags} ` +
            `--instance-redistribution-type proactive.${autoscaler}`,
        );
        return;
      }
      await group.setRedistribution('PROACTIVE');
    }
    if (suspended.autoscalerMode) await group.setAutoscalerMode(settings, suspended.autoscalerMode);
    await this.context.providerState.set(this.key, undefined);
  }

  private get suspended(): SuspendedAutomation | undefined {
    return this.context.providerState.get(this.key) as SuspendedAutomation | undefined;
  }
}

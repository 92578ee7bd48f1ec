import type { ProviderContext } from '../provider.ts';
import type { Group } from './group.ts';
import type { AwsSession } from './session.ts';

type SizeLimit = 'MinSize' | 'MaxSize';
/** For each limit, `own` is the original value and `ours` the latest value that noderoll set. */
type LimitOverrides = { [limit in SizeLimit]?: { own: number; ours: number } };

const isBetween = (value: number, a: number, b: number): boolean => value >= Math.min(a, b) && value <= Math.max(a, b);

/** Temporarily widens a group's `MinSize` and `MaxSize`. Both always bound `DesiredCapacity`. */
export class SizeLimits {
  private readonly session: AwsSession;
  private readonly name: string;
  private readonly context: ProviderContext;

  constructor(session: AwsSession, name: string, context: ProviderContext) {
    this.session = session;
    this.name = name;
    this.context = context;
  }

  get hasOverrides(): boolean {
    return Object.keys(this.overrides).length > 0;
  }

  async extendToInclude(group: Group, size: number): Promise<void> {
    if (isBetween(size, group.MinSize, group.MaxSize)) return;
    const limit = size > group.MaxSize ? 'MaxSize' : 'MinSize';
    const previous = this.overrides[limit];
    const own = previous && isBetween(group[limit], previous.own, previous.ours) ? previous.own : group[limit];
    await this.saveOverrides({ ...this.overrides, [limit]: { own, ours: size } });
    await this.session.writer.updateAutoScalingGroup({ AutoScalingGroupName: this.name, [limit]: size });
  }

  /**
   * @param group Must reflect all previous resizes: a `MaxSize` below the actual size makes AWS terminate an instance.
   */
  async restore(group: Group): Promise<void> {
    for (const limit of ['MaxSize', 'MinSize'] as const) {
      const { [limit]: limitOverride, ...others } = this.overrides;
      if (!limitOverride) continue;
      const isOverrideIntact = isBetween(group[limit], limitOverride.own, limitOverride.ours);
      const value = (limit === 'MaxSize' ? Math.max : Math.min)(limitOverride.own, group.DesiredCapacity);
      if (isOverrideIntact)
        await this.session.writer.updateAutoScalingGroup({ AutoScalingGroupName: this.name, [limit]: value });
      if (!isOverrideIntact || value === limitOverride.own) await this.saveOverrides(others);
      else
        this.context.log.warn(
          `${limit} of ${this.name} was ${limitOverride.own}. It remains ${value}, the group's DesiredCapacity.`,
        );
    }
  }

  private get overrides(): LimitOverrides {
    return (this.context.providerState.get(`limits/aws/${this.name}`) ?? {}) as LimitOverrides;
  }

  private saveOverrides(overrides: LimitOverrides): Promise<void> {
    return this.context.providerState.set(
      `limits/aws/${this.name}`,
      Object.keys(overrides).length > 0 ? overrides : undefined,
    );
  }
}

import type { VNode } from 'preact';
import type { WorkloadStatus } from '../../../src/control/status.ts';
import { Card } from '../../components/card.tsx';
import { useTruncatedList } from '../../components/truncated-list.tsx';
import { formatNumber } from '../../model/format.ts';
import { getWorkloadHealth, sortByAvailability } from '../../model/health.ts';

export function Workloads({ workloads }: { workloads: WorkloadStatus[] }): VNode {
  const [visible, moreButton] = useTruncatedList(sortByAvailability(workloads), 8);
  return (
    <Card title="Workloads being moved" headerContent="The marker shows the minimum">
      <ul class="rows">
        {visible.map((workload) => {
          const { name, kind, serving, desired, floor } = workload;
          const { label, tone } = getWorkloadHealth(workload);
          const toPercent = (count: number): string => `${(count / Math.max(desired, serving, floor, 1)) * 100}%`;
          return (
            <li key={`${kind}/${name}`} class="workload">
              <p>
                <span class="name">{name}</span> <span class="muted">{kind}</span>
              </p>
              <div class={`meter ${tone}`} aria-hidden="true">
                <span style={{ width: toPercent(serving) }} />
                <i style={{ left: toPercent(floor) }} />
              </div>
              <p>
                {formatNumber(serving)} of {formatNumber(desired)} serving
                <span class="muted">, minimum {formatNumber(floor)}</span>
              </p>
              <span class={`state ${tone}`}>{label}</span>
            </li>
          );
        })}
      </ul>
      {moreButton}
    </Card>
  );
}

import type { ComponentChildren, VNode } from 'preact';
import { getConditionKey } from '../../../machines/blocker.ts';
import type { Rollout } from '../../../src/api/schemas.ts';
import { Card } from '../../components/card.tsx';
import { DescriptionList } from '../../components/description-list.tsx';
import { Icon } from '../../components/icon.tsx';
import { Elapsed } from '../../components/time.tsx';
import { shortenName } from '../../model/format.ts';
import type { MappedNode } from '../../model/node-map.ts';
import { createRolloutLink } from '../../model/route.ts';
import { updateQuery } from '../current-route.ts';
import { formatPhase } from './node-cells.tsx';

interface NodeDetailProps {
  rollout: Rollout;
  node: MappedNode;
  action: ComponentChildren;
}

export function NodeDetail({ rollout, node, action }: NodeDetailProps): VNode {
  const blockers = [...rollout.blockers, ...rollout.waits].filter((blocker) => blocker.node === node.name);
  const close = (): void => {
    updateQuery({ node: undefined });
    document.querySelector<HTMLElement>('.map')?.focus({ preventScroll: true });
  };
  const closeButton = (
    <button type="button" class="icon-button" aria-label="Close the node's details" onClick={close}>
      <Icon name="close" />
    </button>
  );
  return (
    <div class="node-panel">
      <Card title={shortenName(node.name)} headerContent={closeButton}>
        <div class="body">
          <p class="title-row">
            <span class={`swatch ${node.displayState}`} />
            <b>{formatPhase(node)}</b>
            {node.since && (
              <span class="muted">
                for <Elapsed since={node.since} />
              </span>
            )}
          </p>
          <DescriptionList
            kind="details"
            entries={{ Name: shortenName(node.name) !== node.name && node.name, Pool: node.pool, Zone: node.zone }}
          />
          {blockers.map((reason) => (
            <p key={getConditionKey(reason)} class="verbatim">
              {reason.message} {reason.fix && <span class="muted">{reason.fix}</span>}
            </p>
          ))}
          <div class="buttons">
            {action}
            <a class="button" href={createRolloutLink(rollout, { tab: 'events', node: node.name })}>
              Show events
            </a>
          </div>
        </div>
      </Card>
    </div>
  );
}

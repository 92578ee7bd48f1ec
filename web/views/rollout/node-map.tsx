import type { VNode } from 'preact';
import { useEffect, useMemo } from 'preact/hooks';
import { Card } from '../../components/card.tsx';
import { matchesSearch, Search } from '../../components/search.tsx';
import { formatCount, formatNumber } from '../../model/format.ts';
import { countDisplayStates, groupNodes, type MappedNode } from '../../model/node-map.ts';
import { DISPLAY_STATE_LABELS, type DisplayState } from '../../model/phases.ts';
import type { Route } from '../../model/route.ts';
import { updateQuery } from '../current-route.ts';
import { type Density, getCellId, Zone } from './node-cells.tsx';

interface NodeMapProps {
  nodes: MappedNode[];
  pools: string[];
  query: Route['query'];
}

const getDensity = (count: number): Density => (count <= 36 ? 'tiles' : count <= 600 ? 'squares' : 'dots');

export function NodeMap({ nodes, pools, query: { node: selected, find, only } }: NodeMapProps): VNode {
  const counts = useMemo(() => countDisplayStates(nodes), [nodes]);
  const visible = useMemo(
    () => nodes.filter(({ name, displayState }) => (!only || displayState === only) && matchesSearch(name, find)),
    [nodes, find, only],
  );
  const groups = useMemo(() => groupNodes(visible, pools), [visible, pools]);
  const density = getDensity(visible.length);
  const active = visible.find(({ name }) => name === selected)?.name;
  useEffect(() => {
    if (active) document.getElementById(getCellId(active))?.scrollIntoView({ block: 'nearest' });
  }, [active]);

  const onClick = (event: MouseEvent): void => {
    const node = (event.target as Element).closest<HTMLElement>('[data-node]')?.dataset.node;
    if (node) updateQuery({ node: node === selected ? undefined : node });
  };
  const onKeyDown = (event: KeyboardEvent): void => {
    if (event.altKey || event.metaKey) return;
    if (event.key === 'Escape') updateQuery({ node: undefined });
    const node = findTargetCell(event.key, event.currentTarget as HTMLElement)?.dataset.node;
    if (!node) return;
    event.preventDefault();
    updateQuery({ node });
  };

  return (
    <Card
      title="Node map"
      headerContent={<Search label="Find a node" value={find} onChange={(text) => updateQuery({ find: text })} />}
    >
      <fieldset class="legend" aria-label="Show only">
        {(Object.keys(DISPLAY_STATE_LABELS) as DisplayState[]).map(
          (displayState) =>
            (counts[displayState] || displayState === only) && (
              <button
                key={displayState}
                type="button"
                aria-pressed={displayState === only}
                onClick={() => updateQuery({ only: displayState === only ? undefined : displayState })}
              >
                <span class={`swatch ${displayState}`} />
                {DISPLAY_STATE_LABELS[displayState]} <b>{formatNumber(counts[displayState] ?? 0)}</b>
              </button>
            ),
        )}
      </fieldset>
      {visible.length === 0 ? (
        <p class="note">No node matches.</p>
      ) : (
        <div
          class={`map ${density}`}
          role="listbox"
          tabIndex={0}
          aria-label="Nodes"
          aria-activedescendant={active && getCellId(active)}
          onClick={onClick}
          onKeyDown={onKeyDown}
        >
          {groups.map(({ name, zones }) => (
            <div key={name}>
              <p class="pool-name" aria-hidden="true" hidden={pools.length === 1}>
                <b>{name}</b> {formatCount(zones.flatMap((zone) => zone.nodes).length, 'node')}
              </p>
              <div class="zones">
                {zones.map((zone) => (
                  <Zone key={zone.name} pool={name} zone={zone} density={density} selected={active} />
                ))}
              </div>
            </div>
          ))}
        </div>
      )}
    </Card>
  );
}

/** Returns the cell that `key` selects. ArrowUp and ArrowDown follow the rendered rows. */
function findTargetCell(key: string, map: HTMLElement): HTMLElement | undefined {
  const cells = [...map.querySelectorAll<HTMLElement>('[data-node]')];
  const index = cells.findIndex((cell) => cell.ariaSelected === 'true');
  const currentCell = cells[index];
  if (key === 'Home' || (!currentCell && key.startsWith('Arrow'))) return cells[0];
  if (key === 'End') return cells.at(-1);
  if (!currentCell) return undefined;
  if (key === 'ArrowLeft') return cells[index - 1];
  if (key === 'ArrowRight') return cells[index + 1];
  if (key !== 'ArrowUp' && key !== 'ArrowDown') return undefined;
  const candidates = key === 'ArrowDown' ? cells.slice(index + 1) : cells.slice(0, index).reverse();
  const inZone = candidates.filter((cell) => cell.closest('.zone') === currentCell.closest('.zone'));
  return inZone.find((cell) => cell.offsetLeft === currentCell.offsetLeft) ?? candidates[inZone.length];
}

import type { VNode } from 'preact';
import { useRef } from 'preact/hooks';
import { formatNumber, shortenName } from '../../model/format.ts';
import type { MappedNode, MappedZone } from '../../model/node-map.ts';
import { PHASE_LABELS } from '../../model/phases.ts';

export type Density = 'tiles' | 'squares' | 'dots';

export const getCellId = (node: string): string => `node-${node}`;

interface ZoneProps {
  pool: string;
  zone: MappedZone;
  density: Density;
  selected?: string;
}

export function Zone({ pool, zone: { name, nodes }, density, selected }: ZoneProps): VNode {
  // Preact skips an identical VNode, so the cache limits an update to the cells that changed.
  const cellCache = useRef(new Map<string, { state: string; element: VNode }>()).current;
  const cells = nodes.map((node) => {
    const isSelected = node.name === selected;
    const state = `${node.phase} ${node.displayState} ${density} ${isSelected}`;
    const cached = cellCache.get(node.name);
    if (cached?.state === state) return cached.element;
    const element = renderCell(node, density === 'tiles', isSelected);
    cellCache.set(node.name, { state, element });
    return element;
  });
  const doneCount = nodes.filter(({ displayState }) => displayState === 'done').length;
  return (
    // biome-ignore lint/a11y/useSemanticElements: a listbox cannot hold a fieldset
    <div class="zone" role="group" aria-label={`${pool}, ${name || 'no zone'}`}>
      <p class="space-between muted" aria-hidden="true">
        <span>{name || 'No zone'}</span>
        <span>
          {formatNumber(doneCount)}/{formatNumber(nodes.length)}
        </span>
      </p>
      <div class="cells">{cells}</div>
    </div>
  );
}

export function formatPhase({ phase, displayState }: MappedNode): string {
  if (displayState !== 'blocked') return PHASE_LABELS[phase];
  return phase === 'pending' ? 'Blocked' : `Blocked · ${PHASE_LABELS[phase].toLowerCase()}`;
}

function renderCell(node: MappedNode, showsName: boolean, isSelected: boolean): VNode {
  const label = `${node.name}: ${formatPhase(node)}`;
  return (
    // biome-ignore lint/a11y/useFocusableInteractive: the listbox holds the focus, and points at its active option
    <div
      key={node.name}
      id={getCellId(node.name)}
      class={showsName ? `tile ${node.displayState}` : `swatch ${node.displayState}`}
      role="option"
      aria-selected={isSelected}
      aria-label={showsName ? undefined : label}
      title={label}
      data-node={node.name}
    >
      {showsName && (
        <>
          <span class={`swatch ${node.displayState}`} />
          <b>{shortenName(node.name)}</b>
          <span class="muted">{formatPhase(node)}</span>
        </>
      )}
    </div>
  );
}

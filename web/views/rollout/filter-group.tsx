import type { ComponentChildren, VNode } from 'preact';
import { updateQuery } from '../current-route.ts';

interface FilterGroupProps {
  label: string;
  /** The query parameter that stores the selected value. */
  name: string;
  selected?: string;
  options: [value: string, text: string][];
  children?: ComponentChildren;
}

/** A single-select filter, with "All" as its default. */
export function FilterGroup({ label, name, selected = '', options, children }: FilterGroupProps): VNode {
  return (
    <fieldset class="legend" aria-label={label}>
      {[['', 'All'], ...options].map(([value, text]) => (
        <button
          key={value}
          type="button"
          aria-pressed={value === selected}
          onClick={() => updateQuery({ [name]: value })}
        >
          {text}
        </button>
      ))}
      {children}
    </fieldset>
  );
}

import type { ComponentChildren, VNode } from 'preact';

/** Renders `entries` as a `<dl>`, omitting falsy values. */
export function DescriptionList({
  kind,
  entries,
}: {
  kind: 'metrics' | 'details';
  entries: Record<string, ComponentChildren>;
}): VNode {
  return (
    <dl class={kind}>
      {Object.entries(entries).map(
        ([label, value]) =>
          value && (
            <div key={label}>
              <dt>{label}</dt>
              <dd>{value}</dd>
            </div>
          ),
      )}
    </dl>
  );
}

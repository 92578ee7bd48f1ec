import type { ComponentChildren, VNode } from 'preact';
import { useId } from 'preact/hooks';

interface CardProps {
  title: string;
  /** Shown beside the title: a count, a hint or controls. */
  headerContent?: ComponentChildren;
  children: ComponentChildren;
}

export function Card({ title, headerContent, children }: CardProps): VNode {
  const id = useId();
  return (
    <section class="card" aria-labelledby={id}>
      <header>
        <h2 id={id}>{title}</h2>
        {headerContent && <div class="header-content">{headerContent}</div>}
      </header>
      {children}
    </section>
  );
}

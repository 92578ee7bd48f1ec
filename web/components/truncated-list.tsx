import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { formatNumber } from '../model/format.ts';

const PAGE_SIZE = 100;

/** Returns the first `initialCount` items, and a button that shows `PAGE_SIZE` more. */
export function useTruncatedList<T>(items: T[], initialCount: number): [visible: T[], moreButton: VNode | false] {
  const [limit, setLimit] = useState(initialCount);
  const hiddenCount = items.length - limit;
  const moreButton = hiddenCount > 0 && (
    <button type="button" class="show-more" onClick={() => setLimit(limit + PAGE_SIZE)}>
      Show {hiddenCount > PAGE_SIZE ? `${PAGE_SIZE} of ${formatNumber(hiddenCount)}` : hiddenCount} more
    </button>
  );
  return [items.slice(0, limit), moreButton];
}

import type { VNode } from 'preact';

const CIRCLE_PATH = 'M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5';

const PATHS = {
  alert: 'M8 2 1.5 13.5h13ZM8 6.5v3M8 11.6v.1',
  stop: 'M5.4 1.75h5.2l3.65 3.65v5.2l-3.65 3.65H5.4L1.75 10.6V5.4ZM8 5v3.4M8 10.9v.1',
  check: 'm3 8.5 3.3 3.3L13 4.8',
  healthy: `${CIRCLE_PATH}M5.3 8.2l1.9 1.9 3.5-3.8`,
  clock: `${CIRCLE_PATH}M8 4.6V8l2.3 1.5`,
  cancelled: `${CIRCLE_PATH}M3.6 3.6l8.8 8.8`,
  pause: 'M5.5 3.5v9M10.5 3.5v9',
  play: 'M4.5 3v10l8.5-5Z',
  refresh: 'M13.5 8a5.5 5.5 0 1 1-1.7-4M12.3 1.5v2.9H9.4',
  undo: 'M5.5 3 2.5 6l3 3M2.5 6h7a3.6 3.6 0 0 1 0 7.2H6',
  skip: 'M3.5 3.5v9L10 8ZM12.5 3.5v9',
  close: 'm4 4 8 8M12 4l-8 8',
  logout: 'M6.5 2.5h-4v11h4M6.5 8H14M11 5l3 3-3 3',
  plus: 'M8 3v10M3 8h10',
  search: 'M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9M10.3 10.3l3.4 3.4',
  theme: `${CIRCLE_PATH}M8 1.75v12.5M8 5h5.3M8 8h6M8 11h5.3`,
  dot: 'M8 4.5a3.5 3.5 0 1 0 0 7 3.5 3.5 0 0 0 0-7',
  grid: 'M2.5 2.5h4.5V7H2.5ZM9 2.5h4.5V7H9ZM2.5 9H7v4.5H2.5ZM9 9h4.5v4.5H9Z',
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }): VNode {
  return (
    <svg class="icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}

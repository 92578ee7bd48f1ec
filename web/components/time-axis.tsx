import type { VNode } from 'preact';

export interface Scale {
  /** The horizontal position of `time`, as a CSS percentage. */
  at: (time: number) => string;
  between: (from: number, to: number) => { left: string; width: string };
}

export function createScale(start: number, end: number): Scale {
  const toPercent = (time: number): number => Math.min(100, Math.max(0, ((time - start) / (end - start)) * 100));
  return {
    at: (time) => `${toPercent(time)}%`,
    between: (from, to) => ({ left: `${toPercent(from)}%`, width: `${toPercent(to) - toPercent(from)}%` }),
  };
}

interface TimeAxisProps {
  scale: Scale;
  ticks: number[];
  label: (time: number) => string;
  now?: number;
}

/** Labelled grid lines, drawn behind the rows of a chart. */
export function TimeAxis({ scale, ticks, label, now }: TimeAxisProps): VNode {
  return (
    <div class="axis" aria-hidden="true">
      {ticks.map((time) => (
        <span key={time} style={{ left: scale.at(time) }}>
          {label(time)}
        </span>
      ))}
      {now && <span class="now" style={{ left: scale.at(now) }} />}
    </div>
  );
}

import type { TimelineEvent } from '../sandbox/audit/report.ts';
import type { Measurement } from './measure.ts';

export interface Panel {
  title: string;
  run: Pick<Measurement, 'timeline' | 'seconds' | 'down' | 'outageSeconds' | 'extraMachineSeconds'>;
}

interface Span {
  from: number;
  to: number;
}

const WIDTH = 900;
const MARGIN = 24;
const ROWS_HEIGHT = 180;
const PANEL_HEIGHT = ROWS_HEIGHT + 70;
const LEGEND = { boot: 'new machine boots', drain: 'old node drains', outage: 'a workload is down' };
const STYLE = `text{font:13px system-ui,sans-serif;fill:#1f2328}.title{font-weight:600;font-size:15px}.quiet{fill:#59636e}
line{stroke:#e3e6ea}.boot{fill:#9ec5ee}.drain{fill:#1b5fa8}.outage{fill:#cf222e}`;

/** Returns a span from each `startType` event to the next of `endTypes` for the same node or workload. */
function findSpans(
  timeline: TimelineEvent[],
  startType: TimelineEvent['type'],
  endTypes: TimelineEvent['type'][],
  end: number,
): Span[] {
  const openSpans = new Map<string | undefined, Span>();
  const spans: Span[] = [];
  for (const { type, at, node, workload } of timeline) {
    const subject = node ?? workload;
    const span = openSpans.get(subject);
    if (span && endTypes.includes(type)) {
      span.to = at / 1000;
      openSpans.delete(subject);
    } else if (!span && type === startType) {
      const newSpan = { from: at / 1000, to: end };
      openSpans.set(subject, newSpan);
      spans.push(newSpan);
    }
  }
  return spans;
}

/** Draws `panels` on one time axis. Row n has the nth boot and the nth drain. */
export function renderTimelineSvg(panels: Panel[]): string {
  const maxSeconds = Math.max(...panels.map(({ run }) => run.seconds));
  const toX = (seconds: number): number => MARGIN + (Math.min(seconds, maxSeconds) / maxSeconds) * (WIDTH - 2 * MARGIN);
  const bottom = 40 + panels.length * PANEL_HEIGHT;
  const renderRect = (kind: string, ...box: number[]): string => {
    const [left, top, width, height] = box.map((value) => value.toFixed(1));
    return `<rect class="${kind}" x="${left}" y="${top}" width="${width}" height="${height}"/>`;
  };
  const renderText = (left: number, top: number, content: string, attributes = ''): string =>
    `<text x="${left.toFixed(1)}" y="${top}" ${attributes}>${content}</text>`;
  const renderBar = (kind: string, { from, to }: Span, top: number, height: number): string =>
    renderRect(kind, toX(from), top, Math.max(1, toX(to) - toX(from)), height);

  const step = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800].find((candidate) => maxSeconds / candidate <= 10) ?? 3600;
  const ticks = Array.from({ length: Math.floor(maxSeconds / step) + 1 }, (_, index) => index * step).flatMap((at) => [
    `<line x1="${toX(at).toFixed(1)}" x2="${toX(at).toFixed(1)}" y1="40" y2="${bottom}"/>`,
    renderText(toX(at), bottom + 18, step >= 60 ? `${at / 60} min` : `${at} s`, 'class="quiet" text-anchor="middle"'),
  ]);
  const legend = Object.entries(LEGEND).flatMap(([kind, content], index) => [
    renderRect(kind, MARGIN + index * 180, 14, 18, 11),
    renderText(MARGIN + index * 180 + 24, 24, content),
  ]);
  const renderPanel = ({ title, run }: Panel, index: number): string[] => {
    const top = 40 + index * PANEL_HEIGHT;
    const boots = findSpans(run.timeline, 'launch', ['node-ready'], run.seconds);
    const drains = findSpans(run.timeline, 'cordon', ['terminate', 'uncordon'], run.seconds);
    const pitch = ROWS_HEIGHT / Math.max(boots.length, drains.length, 10);
    const summary = `${run.seconds.toFixed(0)} s, ${run.down.length} workloads down, ${run.extraMachineSeconds.toFixed(0)} surge machine-seconds`;
    return [
      renderText(MARGIN, top + 22, `<tspan class="title">${title}</tspan>: ${summary}`),
      ...boots.map((span, row) => renderBar('boot', span, top + 34 + row * pitch, pitch * 0.85)),
      ...drains.map((span, row) => renderBar('drain', span, top + 34 + (row + 0.15) * pitch, pitch * 0.55)),
      ...findSpans(run.timeline, 'down', ['up'], run.seconds).map((span) =>
        renderBar('outage', span, top + ROWS_HEIGHT + 42, 10),
      ),
    ];
  };
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${bottom + 30}" width="${WIDTH}" role="img">`,
    `<title>Boots, drains and outages over time: ${panels.map(({ title }) => title).join(' beside ')}</title>`,
    `<style>${STYLE}</style><rect width="100%" height="100%" fill="#fff"/>`,
    ...ticks,
    ...legend,
    ...panels.flatMap(renderPanel),
    '</svg>\n',
  ].join('\n');
}

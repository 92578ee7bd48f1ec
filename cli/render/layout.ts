import { stripVTControlCharacters } from 'node:util';
import prettyMilliseconds from 'pretty-ms';
import type { View } from './view.ts';

export function formatDuration(seconds: number): string {
  if (!(seconds >= 1)) return '0s';
  return prettyMilliseconds(Math.round(seconds) * 1000, { unitCount: 2, secondsDecimalDigits: 0 }).replaceAll(' ', '');
}

export function formatAge(since: string, view: View): string {
  return formatDuration((view.now - Date.parse(since)) / 1000);
}

export function formatCount(count: number, noun: string): string {
  return `${count.toLocaleString('en')} ${noun}${count === 1 ? '' : 's'}`;
}

/** Renders the first `view.maxRows` items, then the count of omitted items. */
export function renderTruncated<T>(items: readonly T[], view: View, render: (shown: T[]) => string[]): string[] {
  const hiddenCount = items.length - view.maxRows;
  const lines = items.length > 0 ? render(items.slice(0, view.maxRows)) : [];
  return hiddenCount > 0 ? [...lines, view.colors.dim(`… and ${hiddenCount.toLocaleString('en')} more`)] : lines;
}

/** Aligns columns, and omits those that are empty in every row. */
export function renderTable(headers: string[], rows: string[][], view: View): string[] {
  const getWidth = (cell = ''): number => stripVTControlCharacters(cell).length;
  const columns = [...headers.keys()]
    .filter((column) => rows.some((row) => row[column]))
    .map((column) => ({
      column,
      width: [headers, ...rows].reduce((maxWidth, row) => Math.max(maxWidth, getWidth(row[column])), 0),
    }));
  const renderRow = (row: string[]): string =>
    columns
      .map(({ column, width }) => (row[column] ?? '') + ' '.repeat(width - getWidth(row[column])))
      .join('  ')
      .trimEnd();
  return [view.colors.dim(renderRow(headers)), ...rows.map(renderRow)];
}

/** Indents `text` and wraps it at `view.width`. Never splits a word, so that names can be copied. */
export function renderParagraph(text: string, view: View, indent = '  '): string[] {
  const textWidth = Math.max(view.width - indent.length, 20);
  const linePattern = new RegExp(`\\S.{0,${textWidth - 1}}(?=\\s|$)|\\S+`, 'g');
  return text
    .trim()
    .split('\n')
    .flatMap((line) => (line.length > textWidth ? (line.match(linePattern) ?? []) : [line]))
    .map((line) => indent + line);
}

/** Joins the non-empty `sections` with blank lines. */
export function joinSections(...sections: string[][]): string[] {
  return sections.filter((lines) => lines.length > 0).flatMap((lines, index) => (index > 0 ? ['', ...lines] : lines));
}

export function renderSection(title: string, lines: string[], view: View): string[] {
  return lines.length > 0 ? [view.colors.bold(title), ...lines] : [];
}

import { styleText } from 'node:util';
import { formatCommandLine } from '../invocation.ts';
import type { BackendOptions } from '../options.ts';
import { sanitizeText } from './printable.ts';

const MAX_ROWS = 20;

const STYLES = ['bold', 'dim', 'red', 'green', 'yellow', 'cyan'] as const;

export type Colors = Record<(typeof STYLES)[number], (text: string | number) => string>;

/** The environment that rendering depends on, injected so that the render functions are pure. */
export interface View {
  colors: Colors;
  /** Infinite for a pipe, whose lines are never wrapped. */
  width: number;
  /** Lists are truncated to this length. */
  maxRows: number;
  now: number;
  /** True with `--server`, where suggested commands take the rollout name instead of `-f`. */
  usesServer: boolean;
  formatTime(time: number | string): string;
  formatCommand(...args: string[]): string;
}

export function createColors(enabled: boolean): Colors {
  const entries = STYLES.map((style) => [
    style,
    (text: string | number): string => (enabled ? styleText(style, `${text}`, { validateStream: false }) : `${text}`),
  ]);
  return Object.fromEntries(entries);
}

export function isTerminal(stream: NodeJS.WriteStream): boolean {
  return stream.isTTY === true && process.env.TERM !== 'dumb';
}

export function createView(stream: NodeJS.WriteStream, options: BackendOptions & { all?: boolean }): View {
  const terminal = isTerminal(stream);
  return {
    colors: createColors(terminal && !process.env.NO_COLOR),
    width: terminal ? stream.columns || 80 : Infinity,
    maxRows: options.all ? Infinity : MAX_ROWS,
    now: Date.now(),
    usesServer: Boolean(options.server),
    formatTime: (time) => new Date(time).toTimeString().slice(0, 8),
    formatCommand: (...args) => sanitizeText(formatCommandLine(options, args)),
  };
}

import { Cron } from 'croner';
import type { WindowSpec } from '../model/spec.ts';

export interface WindowState {
  open: boolean;
  /** The next opening time. Absent if the window is open or never opens again. */
  opensAt?: number;
  /** The end of the current or next window. Absent if none is found within `MAX_MERGED_OCCURRENCES`. */
  closesAt?: number;
}

/** The half-open interval [`from`, `to`). */
interface Interval {
  from: number;
  to: number;
}

interface Calendar {
  cron: Cron;
  duration: number;
  blackouts: Interval[];
  cached?: Interval & { state: WindowState };
}

/** Limits the merging of overlapping cron occurrences. It covers at least 24 hours. */
const MAX_MERGED_OCCURRENCES = 1440;
const MAX_CACHED_CALENDARS = 1000;
const HOUR_MS = 3_600_000;

const calendars = new Map<string, Calendar>();

/** A window is open for `duration` of elapsed time after each cron match, except on blackout days. */
export function getWindowState(window: WindowSpec, now: number): WindowState {
  const calendar = getCalendar(window);
  if (!calendar.cached || now < calendar.cached.from || now >= calendar.cached.to) {
    const openTime = findOpenTime(calendar, now);
    const closesAt = openTime === undefined ? undefined : findCloseTime(calendar, openTime);
    const open = openTime === now;
    const state = {
      open,
      ...(!open && openTime !== undefined && { opensAt: openTime }),
      ...(closesAt && { closesAt }),
    };
    calendar.cached = { from: now, to: (open ? closesAt : openTime) ?? now + HOUR_MS, state };
  }
  return { ...calendar.cached.state };
}

/** Returns up to `count` windows. If one contains `now`, it is first and its `opensAt` is `now`. */
export function getUpcomingWindows(
  window: WindowSpec,
  now: number,
  count: number,
): { opensAt: number; closesAt?: number }[] {
  const calendar = getCalendar(window);
  const windows = [];
  for (let from: number | undefined = now; from !== undefined && windows.length < count;) {
    const opensAt = findOpenTime(calendar, from);
    if (opensAt === undefined) break;
    from = findCloseTime(calendar, opensAt);
    windows.push({ opensAt, closesAt: from });
  }
  return windows;
}

function getCalendar({ cron, duration, timezone, blackout }: WindowSpec): Calendar {
  const key = JSON.stringify([cron, duration, timezone, blackout]);
  const calendar = calendars.get(key) ?? {
    // With this `fixedTimeRule`, `30 2,14 * * *` still matches when daylight saving time skips 02:30.
    cron: new Cron(cron, { timezone, fixedTimeRule: 'no-wildcard' }),
    duration,
    blackouts: blackout.map((dates) => parseDateRange(dates, timezone)).sort((a, b) => a.from - b.from),
  };
  if (calendars.size >= MAX_CACHED_CALENDARS) calendars.clear();
  calendars.set(key, calendar);
  return calendar;
}

function parseDateRange(dates: string, timezone: string): Interval {
  const [first = '', last = first] = dates.split('..');
  return {
    from: Temporal.PlainDate.from(first).toZonedDateTime(timezone).epochMilliseconds,
    to: Temporal.PlainDate.from(last).add({ days: 1 }).toZonedDateTime(timezone).epochMilliseconds,
  };
}

function findOpenTime({ cron, duration, blackouts }: Calendar, from: number): number | undefined {
  for (let time = from; ;) {
    const occurrence = cron.nextRun(new Date(time - duration))?.getTime();
    if (occurrence === undefined) return undefined;
    time = Math.max(time, occurrence);
    const blackout = blackouts.find((interval) => interval.from <= time && time < interval.to);
    if (!blackout) return time;
    time = blackout.to;
  }
}

function findCloseTime({ cron, duration, blackouts }: Calendar, openTime: number): number | undefined {
  const blackout = blackouts.find((interval) => interval.from > openTime)?.from;
  let end = openTime;
  for (let mergedCount = 0; mergedCount < MAX_MERGED_OCCURRENCES; mergedCount++) {
    // `previousRuns` excludes the given second, so pass the next one.
    const [latest] = cron.previousRuns(1, new Date(Math.floor(end / 1000) * 1000 + 1000));
    const occurrenceEnd = (latest?.getTime() ?? -Infinity) + duration;
    if (occurrenceEnd <= end) return end;
    if (blackout !== undefined && occurrenceEnd >= blackout) return blackout;
    end = occurrenceEnd;
  }
  return undefined;
}

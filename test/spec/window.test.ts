import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { getUpcomingWindows, getWindowState } from '../../src/spec/maintenance-window.ts';

const HOUR_MS = 3_600_000;
const createWindow = (cron, hours, timezone = 'UTC', blackout: string[] = []) => ({
  cron,
  duration: hours * HOUR_MS,
  timezone,
  blackout,
});
const formatMinute = (time) => time && new Date(time).toISOString().slice(0, 16);
const getStateAt = (window, time) => {
  const { open, opensAt, closesAt } = getWindowState(window, Date.parse(`${time}Z`));
  return [open ? 'open' : formatMinute(opensAt), formatMinute(closesAt)];
};

test('a window includes its start time and excludes its end time', () => {
  const saturday = createWindow('0 2 * * 6', 4, 'Europe/Berlin');
  expect(getStateAt(saturday, '2027-01-09T00:59:59.999')).toEqual(['2027-01-09T01:00', '2027-01-09T05:00']);
  expect(getStateAt(saturday, '2027-01-09T01:00')).toEqual(['open', '2027-01-09T05:00']);
  expect(getStateAt(saturday, '2027-01-09T05:00')).toEqual(['2027-01-16T01:00', '2027-01-16T05:00']);
  expect(getStateAt(saturday, '2027-01-09T04:59:59.999')).toEqual(['open', '2027-01-09T05:00']);
});

test('a time skipped by daylight saving opens after the gap, and a repeated time opens once', () => {
  for (const cron of ['30 2 * * *', '30 2,14 * * *']) {
    const night = createWindow(cron, 0.5, 'Europe/Berlin');
    expect(getStateAt(night, '2027-03-28T00:00')).toEqual(['2027-03-28T01:00', '2027-03-28T01:30']);
    expect(getStateAt(night, '2027-03-28T01:10')).toEqual(['open', '2027-03-28T01:30']);
    expect(getStateAt(night, '2027-10-31T00:45')).toEqual(['open', '2027-10-31T01:00']);
    expect(getStateAt(night, '2027-10-31T01:45')[0]).not.toBe('open');
  }
});

test('the duration is elapsed time across a daylight saving transition', () => {
  expect(getStateAt(createWindow('0 0 * * *', 4, 'America/New_York'), '2027-03-14T05:00')).toEqual([
    'open',
    '2027-03-14T09:00',
  ]);
  expect(getStateAt(createWindow('0 0 * * *', 4, 'America/New_York'), '2027-11-07T06:30')).toEqual([
    'open',
    '2027-11-07T08:00',
  ]);
});

test('a blackout cuts windows at midnight in their own time zone', () => {
  const lateNight = createWindow('0 22 * * *', 4, 'Asia/Tokyo', ['2027-12-24', '2027-12-25..2027-12-26']);
  expect(getStateAt(lateNight, '2027-12-23T14:00')).toEqual(['open', '2027-12-23T15:00']);
  expect(getStateAt(lateNight, '2027-12-23T15:00')).toEqual(['2027-12-26T15:00', '2027-12-26T17:00']);
});

test('occurrences that touch or overlap are one window, which may have no end', () => {
  expect(getStateAt(createWindow('0 1,3,6 * * *', 3), '2027-01-04T01:30')).toEqual(['open', '2027-01-04T09:00']);
  expect(getStateAt(createWindow('* * * * *', 1), '2027-01-04T01:30')).toEqual(['open', undefined]);
  expect(getStateAt(createWindow('0 0 * * *', 24, 'UTC', ['2027-02-01']), '2027-01-04T01:30')).toEqual([
    'open',
    '2027-02-01T00:00',
  ]);
});

test('upcoming windows are listed in order', () => {
  const windows = getUpcomingWindows(
    createWindow('0 2 * * *', 1, 'UTC', ['2027-01-05']),
    Date.parse('2027-01-04T02:30Z'),
    3,
  );
  expect(windows.map(({ opensAt }) => formatMinute(opensAt))).toEqual([
    '2027-01-04T02:30',
    '2027-01-06T02:00',
    '2027-01-07T02:00',
  ]);
});

test('windows agree with a reference model around daylight saving transitions', async () => {
  const STEP_MS = HOUR_MS / 2;
  const transitions = [
    ['Europe/Berlin', '2027-03-28'],
    ['Europe/Berlin', '2027-10-31'],
    ['America/Santiago', '2027-04-04'],
    ['America/Santiago', '2027-09-05'],
    ['Australia/Lord_Howe', '2027-04-04'],
    ['Australia/Lord_Howe', '2027-10-03'],
  ].map(([timeZone, day]) => {
    const format = new Intl.DateTimeFormat('sv', { timeZone, dateStyle: 'short', timeStyle: 'short' });
    const times = Array.from({ length: 480 }, (_, step) => Date.parse(day!) + (step - 192) * STEP_MS);
    return { timeZone, day, times, wallTimes: times.map((time) => format.format(time)) };
  });
  const hours = fc.uniqueArray(fc.integer({ min: 0, max: 23 }), { minLength: 1, maxLength: 2 });
  const property = fc.property(
    fc.constantFrom(...transitions),
    hours,
    fc.integer({ min: 1, max: 20 }),
    fc.boolean(),
    fc.integer({ min: 140, max: 240 }),
    ({ timeZone, day, times, wallTimes }, openingHours, steps, blackedOut, nowIndex) => {
      const startIndexes = [...new Set(wallTimes.map((wallTime) => wallTime.slice(0, 10)))].flatMap((date) =>
        openingHours.map((hour) =>
          wallTimes.findIndex((wallTime) => wallTime >= `${date} ${String(hour).padStart(2, '0')}:00`),
        ),
      );
      const open = wallTimes.map(
        (wallTime, step) =>
          startIndexes.some((start) => start <= step && step < start + steps) &&
          !(blackedOut && wallTime.startsWith(day!)),
      );
      const openIndex = open.indexOf(true, nowIndex);
      expect(
        getWindowState(
          createWindow(`0 ${openingHours} * * *`, steps / 2, timeZone, blackedOut ? [day!] : []),
          times[nowIndex]!,
        ),
      ).toEqual({
        open: open[nowIndex],
        opensAt: open[nowIndex] ? undefined : times[openIndex],
        closesAt: times[open.indexOf(false, openIndex)],
      });
    },
  );
  await fc.assert(property, { seed: 6, numRuns: 1500 });
});

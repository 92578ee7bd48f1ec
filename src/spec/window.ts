import { Cron } from 'croner';
import { z } from 'zod';
import { isTruthyWithoutThrowing, positiveDuration } from './values.ts';

// croner also accepts dates and six-field patterns, which this excludes.
const CRON_PATTERN = /^(?:@[a-z]+|[^\s:]+(?:\s+[^\s:]+){4})$/i;

const cron = z
  .string()
  .trim()
  .max(200)
  .refine(
    (value) => CRON_PATTERN.test(value) && isTruthyWithoutThrowing(() => new Cron(value).nextRun()),
    'Must be a cron pattern of five fields that matches a future time, such as "0 2 * * 6".',
  );

// Abbreviations are ambiguous and therefore rejected: Intl resolves BST to Bangladesh.
const timezone = z
  .string()
  .trim()
  .refine(
    (timeZone) =>
      /\/|^(?:UTC|GMT)$/i.test(timeZone) && isTruthyWithoutThrowing(() => new Intl.DateTimeFormat('en', { timeZone })),
    'Must be UTC or an IANA time zone, such as Europe/Berlin.',
  );

function isDateOrRange(value: string): boolean {
  const [first = '', last = first, ...extraParts] = value.split('..');
  return (
    extraParts.length === 0 && first <= last && [first, last].every((date) => z.iso.date().safeParse(date).success)
  );
}

const blackout = z
  .string()
  .overwrite((value) => value.replaceAll(' ', ''))
  .refine(isDateOrRange, 'Must be a date such as 2027-12-24, or a range such as 2027-12-20..2028-01-02.');

export const windowSchema = z.strictObject({
  cron: cron.describe('Opening time: minute, hour, day of month, month, day of week.'),
  duration: positiveDuration.describe('How long it stays open.'),
  timezone: timezone.prefault('UTC').describe('The IANA time zone of `cron` and `blackout`.'),
  blackout: z
    .array(blackout)
    .prefault([])
    .describe('Closed days: `2027-12-24`, or the inclusive range `2027-12-20..2028-01-02`.'),
});

import type { VNode } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import { getServerTime } from '../api/client.ts';
import { formatDayAndTime, formatDuration, formatFullTime } from '../model/format.ts';

/** Returns the server's time, and rerenders the caller every `intervalMs`. */
export function useNow(intervalMs = 1000): number {
  const [, setTickCount] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => setTickCount((count) => count + 1), intervalMs);
    return () => clearInterval(timer);
  }, [intervalMs]);
  return getServerTime();
}

export function Elapsed({ since }: { since: string }): VNode {
  return <Time at={since} text={formatDuration(useNow() - Date.parse(since))} />;
}

export function Time({ at, text = formatDayAndTime(at) }: { at: string; text?: string }): VNode {
  return (
    <time dateTime={at} title={formatFullTime(at)}>
      {text}
    </time>
  );
}

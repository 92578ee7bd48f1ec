import { readFileSync } from 'node:fs';
import type { Sandbox } from '../sandbox/sandbox.ts';

export interface ResourceUsage {
  peakMegabytes: number;
  cpuSeconds: number;
}

const SAMPLE_INTERVAL_MS = 50;
const TICKS_PER_SECOND = 100;

/** Samples /proc for the processes that `sandbox` starts. The returned function stops sampling and returns the usage. */
export function startUsageMonitor(sandbox: Sandbox): () => ResourceUsage {
  const runningPids = new Set<number>();
  const ticksByPid = new Map<number, number>();
  let peakKilobytes = 0;
  sandbox.onSpawn = (child) => {
    runningPids.add(child.pid ?? 0);
    child.once('exit', () => runningPids.delete(child.pid ?? 0));
  };
  // Node has not reaped a process until it emits `exit`, so these files are there.
  const timer = setInterval(() => {
    let kilobytes = 0;
    for (const pid of runningPids) {
      kilobytes += Number(/VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1] ?? 0);
      const fields = readFileSync(`/proc/${pid}/stat`, 'utf8')
        .replace(/^.*\) /s, '')
        .split(' ');
      ticksByPid.set(pid, Number(fields[11]) + Number(fields[12]));
    }
    peakKilobytes = Math.max(peakKilobytes, kilobytes);
  }, SAMPLE_INTERVAL_MS).unref();
  return () => {
    clearInterval(timer);
    const cpuSeconds = [...ticksByPid.values()].reduce((a, b) => a + b, 0) / TICKS_PER_SECOND;
    return { peakMegabytes: peakKilobytes / 1024, cpuSeconds };
  };
}

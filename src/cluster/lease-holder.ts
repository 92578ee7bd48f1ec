import { randomBytes } from 'node:crypto';
import { readFileSync, readlinkSync } from 'node:fs';
import { hostname } from 'node:os';

/** Identifies the scope in which a PID is unique: the kernel's boot ID and the PID namespace. */
function getPidScope(): string | undefined {
  try {
    return `${readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim()}/${readlinkSync('/proc/self/ns/pid')}`;
  } catch {
    return undefined;
  }
}

export interface LeaseHolder {
  identity: string;
  /** `SCOPE#PID`. Lets a process on the same host detect the holder's exit before the Lease expires. */
  process?: string;
}

export function createLeaseHolder(): LeaseHolder {
  const scope = getPidScope();
  return {
    identity: `${hostname()}_${process.pid}_${randomBytes(4).toString('hex')}`,
    process: scope && `${scope}#${process.pid}`,
  };
}

/** Returns false if the holder's process cannot be checked from this PID scope. */
export function hasExited(holder: LeaseHolder): boolean {
  const [scope, pid] = holder.process?.split('#') ?? [];
  if (!scope || scope !== getPidScope() || !(Number(pid) > 0)) return false;
  try {
    process.kill(Number(pid), 0);
    return false;
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'ESRCH';
  }
}

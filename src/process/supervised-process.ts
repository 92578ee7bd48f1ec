import { type ChildProcess, spawn } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import type { Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

export interface SupervisedProcess {
  /** The program's own process, not a wrapper, so it receives signals directly. */
  process: ChildProcess;
  /** The exit status, or null after a signal. Never rejects. */
  exited: Promise<number | null>;
  /** Returns the last `MAX_OUTPUT_TAIL_LENGTH` characters of stdout and stderr. */
  getOutputTail(): string;
  /** Kills the process and its process group. */
  stop(): Promise<void>;
}

export interface PrivateDirectory {
  path: string;
  remove(): void;
}

const MAX_OUTPUT_TAIL_LENGTH = 4000;

// The kernel closes the parent's end of descriptor 3 on any exit, including SIGKILL. The watcher then kills its own
// process group, which contains the program and whose ID cannot have been reused.
const SUPERVISOR_SCRIPT = '(read _ <&3; kill -9 0) >/dev/null 2>&1 & exec "$@" 3<&-';

// The delay lets supervised processes exit first, so that none writes a file after the removal.
const CLEANUP_SCRIPT = 'read _; sleep 1; rm -rf "$1"';

/** Spawns `program` so that it exits with this process. It is detached from Ctrl-C, to allow a graceful shutdown. */
export function spawnSupervised(
  program: string,
  args: string[],
  { stderr = 'pipe', ...options }: { cwd?: string; env?: NodeJS.ProcessEnv; stderr?: 'pipe' | 'inherit' } = {},
): SupervisedProcess {
  const child = spawn('/bin/sh', ['-c', SUPERVISOR_SCRIPT, 'sh', program, ...args], {
    ...options,
    detached: true,
    stdio: ['ignore', 'pipe', stderr, 'pipe'],
  });
  let tail = '';
  const appendOutput = (text: string): void => {
    tail = (tail + text).slice(-MAX_OUTPUT_TAIL_LENGTH);
  };
  child.stdout?.setEncoding('utf8').on('data', appendOutput);
  child.stderr?.setEncoding('utf8').on('data', appendOutput);
  child.once('exit', () => child.stdio[3]?.destroy());
  const exited = new Promise<number | null>((resolve) => {
    child.once('close', resolve);
    child.once('error', (error) => {
      appendOutput(error.message);
      resolve(127);
    });
  });
  return {
    process: child,
    exited,
    getOutputTail: () => tail.trim(),
    async stop() {
      child.kill('SIGKILL');
      await exited;
    },
  };
}

/** Creates a temporary directory with mode 0700 that is removed when this process exits. */
export function createPrivateDirectory(prefix: string, parent: string = tmpdir()): PrivateDirectory {
  const path = mkdtempSync(join(parent, prefix));
  const cleanupProcess = spawn('/bin/sh', ['-c', CLEANUP_SCRIPT, 'sh', path], {
    detached: true,
    stdio: ['pipe', 'ignore', 'ignore'],
  });
  cleanupProcess.unref();
  (cleanupProcess.stdin as Socket).unref();
  return {
    path,
    remove() {
      rmSync(path, { recursive: true, force: true, maxRetries: 3 });
      cleanupProcess.kill('SIGKILL');
    },
  };
}

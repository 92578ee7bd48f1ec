import prettyMs from 'pretty-ms';
import { spawnSupervised } from '../../process/supervised-process.ts';
import { redactSecrets } from '../../telemetry/redact.ts';
import type { CommandConfig } from './config.ts';

const KILL_GRACE_PERIOD_MS = 5000;
const OUTPUT_CLOSE_TIMEOUT_MS = 1000;
const EXCLUDED_VARIABLES = ['NODEROLL_API_TOKEN', 'NODEROLL_REDIS_URL'];

/** Runs the command to completion. On a timeout or a non-zero exit, rejects with the tail of its output. */
export async function runUpgrade(
  { upgrade: [program = '', ...args], timeout }: CommandConfig,
  variables: Record<string, string>,
  signal: AbortSignal,
): Promise<void> {
  signal.throwIfAborted();
  const inherited = Object.entries(process.env).filter(([name]) => !EXCLUDED_VARIABLES.includes(name));
  const child = spawnSupervised(program, args, { env: { ...Object.fromEntries(inherited), ...variables } });
  const timers: NodeJS.Timeout[] = [];
  const terminateChild = (): void => {
    child.process.kill('SIGTERM');
    timers.push(setTimeout(child.stop, KILL_GRACE_PERIOD_MS));
  };
  let hasTimedOut = false;
  timers.push(
    setTimeout(() => {
      hasTimedOut = true;
      terminateChild();
    }, timeout),
  );
  signal.addEventListener('abort', terminateChild);
  // A daemon started by the command, such as an SSH control master, may keep stdout open.
  const closeStdio = (): void => {
    for (const stream of child.process.stdio) stream?.destroy();
  };
  child.process.once('exit', () => timers.push(setTimeout(closeStdio, OUTPUT_CLOSE_TIMEOUT_MS)));
  const status = await child.exited;
  signal.removeEventListener('abort', terminateChild);
  for (const timer of timers) clearTimeout(timer);
  signal.throwIfAborted();
  if (status === 0 && !hasTimedOut) return;
  const exitDescription = status === null ? `was ended by ${child.process.signalCode}` : `exited with status ${status}`;
  // The output is stored in the rollout record, and `set -x` prints the values of variables.
  const output = redactSecrets(child.getOutputTail());
  throw new Error(
    `${program} ${hasTimedOut ? `did not finish within ${prettyMs(timeout)}` : exitDescription} for ${variables.NODEROLL_NODE}. ` +
      (output ? `Its output:\n${output}` : 'It printed nothing.'),
  );
}

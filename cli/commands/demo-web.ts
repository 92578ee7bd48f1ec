import { once } from 'node:events';
import { startWebDemo, WEB_DEMO } from '../../sandbox/web-demo.ts';
import { getErrorMessage } from '../../src/model/errors.ts';
import type { OutputOptions } from '../options.ts';
import { printMessage, printResult } from '../output.ts';
import { createStopSignal } from '../signals.ts';

/** Implements `noderoll demo --web`. Runs until SIGINT. */
export async function showDashboard(options: OutputOptions): Promise<void> {
  const { rollout, nodes, brokenPod } = WEB_DEMO;
  printMessage(`Starting a real Kubernetes control plane on this machine, with ${nodes} simulated nodes.`);
  const { sandbox, url, token, running, fix } = await startWebDemo();
  const stopped = once(createStopSignal(), 'abort');
  const link = `${url}/#/rollouts/${rollout}`;
  printResult(options, { url: link, token, kubeconfig: sandbox.kubeconfig }, () => [
    '',
    `  Open   ${link}`,
    `  Token  ${token}`,
    '',
    `The rollout will be blocked: ${brokenPod} is in CrashLoopBackOff, so a PodDisruptionBudget blocks a drain.`,
    'Skip that node in the dashboard, or press Enter here to fix the pod and watch the rollout finish.',
    'Ctrl-C stops the demo and removes its files.',
  ]);
  process.stdin.once('data', () =>
    fix().then(
      () => printMessage(`${brokenPod} is Ready again. If the rollout has stopped, press Retry.`),
      (error) => printMessage(`Cannot fix ${brokenPod}: ${getErrorMessage(error)}`),
    ),
  );
  const serverExit = await Promise.race([stopped.then(() => undefined), running.done]);
  process.stdin.destroy();
  await sandbox.stop();
  if (serverExit) throw new Error(`noderoll serve exited unexpectedly: ${serverExit.stderr.slice(-2000)}`);
}

import { once } from 'node:events';
import { type Command, InvalidArgumentError } from 'commander';
import { formatCommandLine } from '../invocation.ts';
import { createOutputOption, type OutputOptions } from '../options.ts';
import { printMessage, printResult } from '../output.ts';
import { formatCount } from '../render/layout.ts';
import { createStopSignal } from '../signals.ts';

const MIN_NODE_COUNT = 3;
const MAX_NODE_COUNT = 1000;

export function define(command: Command): void {
  command
    .option('--nodes <count>', `node count, ${MIN_NODE_COUNT} to ${MAX_NODE_COUNT} (default: 6)`, parseNodeCount)
    .addOption(createOutputOption())
    .action(runSandbox);
}

function parseNodeCount(value: string): number {
  const count = Number(value);
  if (Number.isInteger(count) && count >= MIN_NODE_COUNT && count <= MAX_NODE_COUNT) return count;
  throw new InvalidArgumentError(`Expected an integer from ${MIN_NODE_COUNT} to ${MAX_NODE_COUNT}.`);
}

async function runSandbox(options: OutputOptions & { nodes?: number }): Promise<void> {
  const [{ startDemoSandbox }, { findProgram }] = await Promise.all([
    import('../../sandbox/demo.ts'),
    import('../../src/process/find.ts'),
  ]);
  printMessage('Starting a real Kubernetes control plane on this machine, with simulated nodes.');
  const kubectl = await findProgram('kubectl');
  const sandbox = await startDemoSandbox(options.nodes);
  const stopped = once(createStopSignal(), 'abort');
  const { kubeconfig } = sandbox;
  const rolloutFile = sandbox.writeRolloutFile();
  printResult(options, { kubeconfig, rolloutFile, provider: sandbox.provider.url, kubectl }, () => [
    `The sandbox is running, with ${formatCount(sandbox.listNodes().length, 'outdated node')} and ${formatCount(sandbox.listPods().length, 'pod')}.`,
    '',
    `  kubeconfig    ${kubeconfig}`,
    `  rollout file  ${rolloutFile}`,
    `  kubectl       ${kubectl}`,
    '',
    'In another terminal, try:',
    '',
    ...['plan', 'run'].map((commandName) => `  ${formatCommandLine({ kubeconfig }, [commandName, '-f', rolloutFile])}`),
    '',
    'Ctrl-C stops the sandbox and removes its files.',
  ]);
  await stopped;
  await sandbox.stop();
}

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { z } from 'zod';
import { InputError } from '../../model/errors.ts';
import type { ClusterEntry, ExecEntry, Identity } from './entries.ts';
import { authorizePlugin } from './kuberc.ts';

const TIMEOUT_MS = 60_000;
// Long enough for a person to sign in through a browser.
const INTERACTIVE_TIMEOUT_MS = 300_000;
const RENEWAL_MARGIN_MS = 60_000;
const MAX_OUTPUT_LENGTH = 1024 * 1024;

const execCredential = z.object({
  status: z
    .object({
      token: z.string().nullish(),
      clientCertificateData: z.string().nullish(),
      clientKeyData: z.string().nullish(),
      expirationTimestamp: z.iso.datetime({ offset: true }).nullish(),
    })
    .refine((status) => status.token || (status.clientCertificateData && status.clientKeyData)),
});

/** Implements client-go's ExecCredential protocol. The plugin's output never appears in an error or a log. */
export async function runExecPlugin(exec: ExecEntry, cluster: ClusterEntry, signal: AbortSignal): Promise<Identity> {
  const output = await readPluginOutput(exec, cluster, signal);
  try {
    const { token, clientCertificateData, clientKeyData, expirationTimestamp } = execCredential.parse(
      JSON.parse(output),
    ).status;
    const expiresAt = expirationTimestamp ? Date.parse(expirationTimestamp) : undefined;
    return {
      authorization: token ? `Bearer ${token}` : undefined,
      cert: clientCertificateData || undefined,
      key: clientKeyData || undefined,
      expiresAt,
      renewAt: expiresAt && expiresAt - Math.min(RENEWAL_MARGIN_MS, (expiresAt - Date.now()) / 2),
    };
  } catch {
    throw createPluginError(exec, 'did not print an ExecCredential with a token or a certificate.');
  }
}

function createPluginError(exec: ExecEntry, reason: string): InputError {
  return new InputError(`The kubeconfig's credential plugin "${exec.command}" ${reason}`);
}

async function readPluginOutput(exec: ExecEntry, cluster: ClusterEntry, signal: AbortSignal): Promise<string> {
  const command = await authorizePlugin(exec);
  const interactive = exec.interactiveMode !== 'Never' && process.stdin.isTTY === true;
  if (exec.interactiveMode === 'Always' && !interactive)
    throw createPluginError(exec, 'needs a terminal, and there is none.');
  const spec = { interactive, ...(exec.provideClusterInfo && { cluster: createClusterInfo(cluster) }) };
  const child = spawn(command, exec.args ?? [], {
    env: {
      ...process.env,
      ...Object.fromEntries(exec.env?.map(({ name, value }) => [name, value]) ?? []),
      KUBERNETES_EXEC_INFO: JSON.stringify({ apiVersion: exec.apiVersion, kind: 'ExecCredential', spec }),
    },
    // stderr is inherited only if it is a terminal, so that sign-in prompts never reach a log.
    stdio: [interactive ? 'inherit' : 'ignore', 'pipe', process.stderr.isTTY ? 'inherit' : 'ignore'],
    signal,
    killSignal: 'SIGKILL',
  });
  // Even after a failed spawn, aborting `signal` emits `error`, which must have a listener.
  child.on('error', () => {});
  const timeoutMs = interactive ? INTERACTIVE_TIMEOUT_MS : TIMEOUT_MS;
  const failPlugin = (reason: string): boolean => child.emit('error', createPluginError(exec, reason));
  const timer = setTimeout(failPlugin, timeoutMs, `did not finish within ${timeoutMs / 1000} s.`);
  let output = '';
  child.stdout.setEncoding('utf8').on('data', (chunk: string) => {
    output += chunk;
    if (output.length > MAX_OUTPUT_LENGTH) failPlugin('printed more than 1 MiB.');
  });
  try {
    const [status, exitSignal] = await once(child, 'close');
    if (status === 0) return output;
    throw createPluginError(exec, `ended with ${exitSignal ?? `status ${status}`}. Run it, or kubectl, to see why.`);
  } catch (error) {
    if (error instanceof InputError || signal.aborted) throw error;
    throw createPluginError(
      exec,
      `could not start (${(error as NodeJS.ErrnoException).code}). ${exec.installHint ?? ''}`.trim(),
    );
  } finally {
    clearTimeout(timer);
    child.stdout.destroy();
    child.kill('SIGKILL');
  }
}

function createClusterInfo({ extensions, 'certificate-authority': caFile, ...cluster }: ClusterEntry): object {
  return {
    ...(caFile && { 'certificate-authority-data': readFileSync(caFile, 'base64') }),
    ...cluster,
    config: extensions?.find(({ name }) => name === 'client.authentication.k8s.io/exec')?.extension,
  };
}

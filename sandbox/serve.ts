import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type RunningProcess, startNoderoll } from './command-line.ts';
import type { Manifest } from './kinds.ts';
import type { Sandbox } from './sandbox.ts';
import { waitUntil } from './wait-until.ts';

export interface ServeOptions {
  /** Added to a configuration whose cluster is `sandbox` and whose provider is `workers`. */
  config?: Manifest;
  env?: NodeJS.ProcessEnv;
  port?: number;
  /** The admin token. Default: random. */
  token?: string;
}

export interface RunningServer {
  url: string;
  token: string;
  running: RunningProcess;
  /** Submits a rollout of the pool `workers`. */
  submit(settings: Manifest): Promise<void>;
}

/** Starts the built `noderoll serve` on loopback, against a sandbox. It stops with the sandbox. */
export async function startServe(sandbox: Sandbox, options: ServeOptions = {}): Promise<RunningServer> {
  const { config, env, port = 0, token = randomBytes(16).toString('hex') } = options;
  const configPath = join(sandbox.controlPlane.directory, 'service.json');
  writeFileSync(configPath, JSON.stringify({ providers: { workers: sandbox.createRollout().provider }, ...config }));
  const args = ['serve', '--config', configPath, '--listen', `127.0.0.1:${port}`];
  const running = startNoderoll(sandbox, args, { ...env, NODEROLL_API_TOKEN: token });
  let hasExited = false;
  void running.done.then(() => {
    hasExited = true;
  });
  const findUrl = (): string | undefined => /(http:\S+)\n/.exec(running.stdout)?.[1];
  await waitUntil(() => hasExited || findUrl(), 'noderoll serve to listen');
  const url = findUrl();
  if (!url) throw new Error(`noderoll serve did not start: ${running.stderr}`);
  const submit = async (settings: Manifest): Promise<void> => {
    const response = await fetch(`${url}/v1/rollouts`, {
      method: 'POST',
      headers: { authorization: `Bearer ${token}`, 'content-type': 'application/json' },
      body: JSON.stringify(sandbox.createRollout({ ...settings, provider: 'workers' })),
    });
    if (!response.ok) throw new Error(`noderoll serve rejected ${settings.name}: ${await response.text()}`);
  };
  return { url, token, running, submit };
}

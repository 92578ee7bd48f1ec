import { once } from 'node:events';
import { mkdtempSync, writeFileSync } from 'node:fs';
import { type AddressInfo, connect, createServer } from 'node:net';
import { dirname, join } from 'node:path';
import { pipeline } from 'node:stream';
import { startNoderoll } from '../../sandbox/command-line.ts';
import { findFreePort } from '../../sandbox/listen.ts';
import { findProgram } from '../../src/process/find.ts';
import { spawnSupervised } from '../../src/process/supervised-process.ts';
import { getObjectName, isReady, type Manifest, type Sandbox, waitUntil } from '../support/index.ts';
import { runProgram } from './tools.ts';

interface Container {
  terminate(): Promise<unknown>;
  probe(): Promise<unknown>;
}

const getComponent = (pod: Manifest): string | undefined => pod.metadata.labels?.['app.kubernetes.io/component'];

/**
 * Runs the chart's containers as local processes, for as long as their pods exist and with the chart's own commands,
 * variables and readiness probes. Only addresses and paths are changed.
 */
export class Containers {
  private readonly ports = new Map<string, number>();
  private readonly outputGetters: (() => string)[] = [];
  private redisServicePort = 0;
  private readonly sandbox: Sandbox;

  constructor(sandbox: Sandbox) {
    this.sandbox = sandbox;
  }

  async start(): Promise<this> {
    const service = createServer((client) => {
      const port = this.getPort('redis');
      if (port) pipeline(client, connect(port, '127.0.0.1'), client, () => {});
      else client.destroy();
    });
    await once(service.listen(0, '127.0.0.1'), 'listening');
    this.redisServicePort = (service.address() as AddressInfo).port;
    this.sandbox.onStop(() => service.close());
    this.sandbox.kubelets.onPod = (pod) => {
      if (!getComponent(pod)) return undefined;
      void this.runPod(pod);
      return { startMs: Infinity, stopMs: Infinity };
    };
    return this;
  }

  /** A ready pod's port, as its Service would choose one. */
  getPort(component: string): number | undefined {
    const isServing = (pod: Manifest) =>
      getComponent(pod) === component && isReady(pod) && !pod.metadata.deletionTimestamp;
    return this.ports.get(this.sandbox.listPods().find(isServing)?.metadata.uid);
  }

  getOutput(): string {
    return this.outputGetters.map((getOutput) => getOutput()).join('\n');
  }

  private async runPod(pod: Manifest): Promise<void> {
    const { api, kubelets, state } = this.sandbox;
    const port = await findFreePort();
    this.ports.set(pod.metadata.uid, port);
    const container = await (getComponent(pod) === 'redis' ? this.startRedis(pod, port) : this.startServer(pod, port));
    state.pods.onChange(async ({ metadata }, previous) => {
      if (metadata.uid !== pod.metadata.uid || !metadata.deletionTimestamp || previous?.metadata.deletionTimestamp)
        return;
      await container.terminate();
      await kubelets.set(pod, 'exited');
      await api.delete('Pod', getObjectName(pod), { gracePeriodSeconds: 0 });
    });
    await waitUntil(container.probe, `${getObjectName(pod)} to be ready`);
    await kubelets.set(pod, 'ready');
  }

  private async resolveEnvironment({ metadata, spec }: Manifest): Promise<Record<string, string>> {
    const { env, envFrom = [] } = spec.containers[0];
    const readSecret = async (name: string): Promise<Record<string, string>> => {
      const { data } = await this.sandbox.api.get('Secret', `${metadata.namespace}/${name}`);
      return Object.fromEntries(Object.keys(data).map((key) => [key, atob(data[key])]));
    };
    const variables: Record<string, string> = {};
    for (const { secretRef } of envFrom) Object.assign(variables, await readSecret(secretRef.name));
    for (const { name, value, valueFrom: { secretKeyRef: key = undefined } = {} } of env as Manifest[]) {
      variables[name] = key
        ? (await readSecret(key.name))[key.key]
        : value.replace(/\$\((\w+)\)/g, (_: string, variableName: string) => variables[variableName]);
    }
    return variables;
  }

  private async startRedis(pod: Manifest, port: number): Promise<Container> {
    const { command, readinessProbe } = pod.spec.containers[0];
    const env = {
      ...(await this.resolveEnvironment(pod)),
      PATH: `${dirname(await findProgram('redis-server'))}:${process.env.PATH}`,
      PORT: `${port}`,
    };
    const localCommand = command.map((argument: string) =>
      argument
        .replace('-h noderoll-redis -p 6379', `-h 127.0.0.1 -p ${this.redisServicePort}`)
        .replace('exec redis-server', '$& --bind 127.0.0.1'),
    );
    const cwd = mkdtempSync(join(this.sandbox.controlPlane.directory, 'redis-'));
    const child = spawnSupervised(localCommand[0], localCommand.slice(1), { env, cwd });
    this.sandbox.onStop(child.stop);
    this.outputGetters.push(child.getOutputTail);
    const [program, ...args] = readinessProbe.exec.command;
    return {
      probe: () => runProgram(program, args, { env }),
      terminate: async () => child.process.kill('SIGTERM') && child.exited,
    };
  }

  private async startServer(pod: Manifest, port: number): Promise<Container> {
    const { api, controlPlane } = this.sandbox;
    const { metadata, spec } = pod;
    const { args, readinessProbe, volumeMounts } = spec.containers[0];
    const configDirectory = mkdtempSync(join(controlPlane.directory, 'config-'));
    const { data } = await api.get('ConfigMap', `${metadata.namespace}/${spec.volumes[0].configMap.name}`);
    for (const name in data) writeFileSync(join(configDirectory, name), data[name]);
    const env = await this.resolveEnvironment(pod);
    const token = await controlPlane.createServiceAccountToken(`${metadata.namespace}/${spec.serviceAccountName}`);
    const toLocalArgument = (argument: string) =>
      argument.replace(volumeMounts[0].mountPath, configDirectory).replace('0.0.0.0:8080', `127.0.0.1:${port}`);
    const child = startNoderoll(this.sandbox, args.map(toLocalArgument), {
      ...env,
      NODEROLL_REDIS_URL: env.NODEROLL_REDIS_URL!.replace('noderoll-redis:6379', `127.0.0.1:${this.redisServicePort}`),
      KUBECONFIG: controlPlane.writeKubeconfig({ token }),
    });
    this.outputGetters.push(() => child.stderr);
    return {
      probe: async () => (await fetch(`http://127.0.0.1:${port}${readinessProbe.httpGet.path}`)).ok,
      terminate: () => {
        child.kill('SIGTERM');
        return child.done;
      },
    };
  }
}

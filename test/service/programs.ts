import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { stringify } from 'yaml';
import { findFreePort } from '../../sandbox/listen.ts';
import { waitUntil } from '../../sandbox/wait-until.ts';
import { findOrDownloadProgram, findProgram } from '../../src/process/find.ts';
import { createPrivateDirectory, spawnSupervised } from '../../src/process/supervised-process.ts';

const PROMETHEUS = { packages: ['prometheus'], installHint: 'Install Prometheus (https://prometheus.io/download/).' };

export function createTempDirectory(): string {
  const directory = createPrivateDirectory('noderoll-test-');
  onTestFinished(directory.remove);
  return directory.path;
}

export async function startPrometheus(scrapes: object[] = [], rules: string[] = []) {
  const directory = createTempDirectory();
  const global = { scrape_interval: '500ms', scrape_timeout: '500ms', evaluation_interval: '500ms' };
  writeFileSync(join(directory, 'prometheus.yml'), stringify({ global, scrape_configs: scrapes, rule_files: rules }));
  const program = await findOrDownloadProgram('prometheus', PROMETHEUS);
  const address = `127.0.0.1:${await findFreePort()}`;
  const child = spawnSupervised(program, [`--web.listen-address=${address}`], { cwd: directory });
  onTestFinished(child.stop);
  await waitUntil(() => child.getOutputTail().includes('Server is ready'), 'Prometheus to start');
  const url = `http://${address}`;
  const query = async (query: string) => {
    const body: any = await (await fetch(`${url}/api/v1/query?${new URLSearchParams({ query })}`)).json();
    if (body.status !== 'success') throw new Error(`${query}: ${body.error}`);
    return body.data.result.map(({ metric, value }) => ({ ...metric, value: Number(value[1]) }));
  };
  return { url, query, stop: child.stop };
}

/** @param lines Lines of redis.conf. */
export async function startRedis(lines: string[], ...flags: string[]) {
  const directory = createTempDirectory();
  writeFileSync(join(directory, 'redis.conf'), ['bind 127.0.0.1', ...lines, ''].join('\n'));
  const child = spawnSupervised(await findProgram('redis-server'), ['redis.conf', ...flags], { cwd: directory });
  onTestFinished(child.stop);
  await waitUntil(() => /Ready to accept|\+monitor/.test(child.getOutputTail()), 'Redis to start');
  return child;
}

/** A self-signed certificate for 127.0.0.1. */
export function createCertificate() {
  const directory = createTempDirectory();
  const [cert, key] = [join(directory, 'cert.pem'), join(directory, 'key.pem')];
  const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=test';
  const names = ['-addext', 'subjectAltName=IP:127.0.0.1'];
  execFileSync('openssl', [...request.split(' '), ...names, '-out', cert, '-keyout', key], { stdio: 'ignore' });
  return { cert, key };
}

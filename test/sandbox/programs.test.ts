import { execFile, spawn } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, readFileSync, statSync } from 'node:fs';
import { createServer } from 'node:http';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { Redis } from 'ioredis';
import { expect, onTestFinished, test } from 'vitest';
import { listen } from '../../sandbox/listen.ts';
import { waitUntil } from '../../sandbox/wait-until.ts';
import { downloadProgram } from '../../src/process/conda.ts';
import { createPrivateDirectory } from '../../src/process/supervised-process.ts';
import { startPrivateRedis } from '../../src/queue/private-redis.ts';

const PARENT_SCRIPT = `
  import { Redis } from 'ioredis';
  import { spawnSupervised } from './src/process/supervised-process.ts';
  import { startPrivateRedis } from './src/queue/private-redis.ts';
  const { url } = await startPrivateRedis();
  const redis = Number(/process_id:(\\d+)/.exec(await new Redis(url).info())[1]);
  const shell = spawnSupervised('sh', ['-c', 'sleep 600 & echo $!; wait']).process;
  shell.stdout.once('data', (grandchild) => {
    shell.kill('SIGSTOP');
    console.log(JSON.stringify({ url, pids: [redis, shell.pid, Number(grandchild)] }));
  });
`;

/** A container's PID 1 may never reap an orphan, so a zombie counts as exited. */
async function isRunning(pid: number) {
  const ps = spawn('ps', ['-o', 'stat=', '-p', `${pid}`]);
  return /^\s*[^Z\s]/.test((await ps.stdout.toArray()).join(''));
}

test('no child, grandchild or private directory outlives a parent that is killed with SIGKILL', async () => {
  const parent = spawn(process.execPath, ['--input-type=module', '-e', PARENT_SCRIPT]);
  onTestFinished(() => void parent.kill('SIGKILL'));
  const { url, pids } = JSON.parse((await once(parent.stdout, 'data'))[0]);
  const getRunningStates = () => Promise.all(pids.map(isRunning));
  expect(await getRunningStates()).toEqual([true, true, true]);
  parent.kill('SIGKILL');
  await waitUntil(async () => !(await getRunningStates()).includes(true) && !existsSync(dirname(url)));
});

test('`noderoll sandbox` prints a kubeconfig that works, and its control plane ends when it is killed', async () => {
  const command = spawn(process.execPath, ['dist/cli/main.js', 'sandbox', '--nodes', '4', '--output', 'json']);
  onTestFinished(() => void command.kill('SIGKILL'));
  const { kubeconfig, kubectl, rolloutFile, provider } = JSON.parse((await once(command.stdout, 'data'))[0]);
  const flags = ['--kubeconfig', kubeconfig, '--cache-dir', dirname(kubeconfig)];
  const { stdout } = await promisify(execFile)(kubectl, [...flags, 'get', 'nodes', '--output', 'name']);
  expect(stdout.trim().split('\n')).toHaveLength(4);
  expect(readFileSync(rolloutFile, 'utf8')).toContain(provider);

  const processes = (await promisify(execFile)('ps', ['-o', 'pid=', '--ppid', `${command.pid}`])).stdout;
  const children = processes.trim().split(/\s+/).map(Number);
  expect(children.length).toBeGreaterThanOrEqual(4);
  command.kill('SIGKILL');
  await waitUntil(async () => !(await Promise.all(children.map(isRunning))).includes(true) && !existsSync(kubeconfig));
});

test('the private Redis has no TCP port, has a socket for this user alone, and restarts after SIGKILL', async () => {
  const { url, stop } = await startPrivateRedis();
  const redis = new Redis(url, { maxRetriesPerRequest: null }).on('error', () => {});
  onTestFinished(() => stop().then(() => redis.disconnect()));
  expect(await redis.config('GET', 'port')).toEqual(['port', '0']);
  for (const path of [url, dirname(url)]) {
    const { mode, uid } = statSync(path);
    expect([mode & 0o777, uid]).toEqual([0o700, process.getuid!()]);
  }
  const getPid = async () => Number(/process_id:(\d+)/.exec(await redis.info())![1]);
  const first = await getPid();
  process.kill(first, 'SIGKILL');
  await waitUntil(async () => (await getPid()) !== first);
});

test('a downloaded program is kept only if it matches its checksum', async () => {
  const checksum = createHash('sha256').update('/good').digest('hex');
  const server = createServer(({ url }, response) => response.end(url!.endsWith('.sha256') ? checksum : url));
  const { port, close } = await listen(server);
  const directory = createPrivateDirectory('download-');
  onTestFinished(() => close().then(directory.remove));
  const path = join(directory.path, 'program');
  await expect(downloadProgram(`http://127.0.0.1:${port}/bad`, path)).rejects.toThrow('checksum');
  expect(existsSync(path)).toBe(false);
  await downloadProgram(`http://127.0.0.1:${port}/good`, path);
  expect(readFileSync(path, 'utf8')).toBe('/good');
});

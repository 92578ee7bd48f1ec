import { execFile } from 'node:child_process';
import { mkdir, mkdtemp, readdir, rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { findOnPath, getCacheDirectory, isProgram } from '../../src/process/paths.ts';

const execFileAsync = promisify(execFile);

/**
 * conda-forge's Prometheus comes without promtool, so it is unpacked from the distribution's package into the user's
 * cache, which needs no root. Undefined where there is no apt.
 */
export async function findPromtool(): Promise<string | undefined> {
  const program = findOnPath('promtool') ?? join(getCacheDirectory(), 'promtool');
  if (isProgram(program)) return program;
  if (!findOnPath('apt-get')) return undefined;
  process.stderr.write(`Fetching promtool with apt-get into ${program}\n`);
  await mkdir(getCacheDirectory(), { recursive: true });
  const cwd = await mkdtemp(`${program}-`);
  try {
    await mkdir(join(cwd, 'lists', 'partial'), { recursive: true });
    const aptOptions = ['-o', `Dir::State::lists=${cwd}/lists`, '-o', `Dir::Cache=${cwd}`];
    const runApt = (...args: string[]) => execFileAsync('apt-get', [...aptOptions, ...args], { cwd });
    await runApt('update');
    // It has a package of its own from Debian 13 on.
    await runApt('download', 'promtool').catch(() => runApt('download', 'prometheus'));
    await execFileAsync(
      'dpkg-deb',
      ['--extract', (await readdir(cwd)).find((name) => name.endsWith('.deb'))!, 'files'],
      { cwd },
    );
    await rename(join(cwd, 'files/usr/bin/promtool'), program);
    return program;
  } finally {
    await rm(cwd, { recursive: true, force: true });
  }
}

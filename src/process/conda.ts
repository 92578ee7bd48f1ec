import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, rename, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { lock } from 'proper-lockfile';
import { findOnPath, getCacheDirectory, getCompletionMarkerPath, isProgram } from './paths.ts';
import { spawnSupervised } from './supervised-process.ts';

const MICROMAMBA_RELEASE = 'https://github.com/mamba-org/micromamba-releases/releases/download/2.3.3-0';
const DOWNLOAD_TIMEOUT_MS = 300_000;

const PLATFORMS: Record<string, string> = {
  'linux-x64': 'linux-64',
  'linux-arm64': 'linux-aarch64',
  'linux-ppc64': 'linux-ppc64le',
  'darwin-x64': 'osx-64',
  'darwin-arm64': 'osx-arm64',
};

/** Installs `packages` from conda-forge only. A file lock serializes processes, which share the installer's cache. */
export async function installPackages(name: string, packages: string[], prefix: string): Promise<void> {
  await mkdir(getCacheDirectory(), { recursive: true });
  const release = await lock(getCacheDirectory(), {
    stale: 30_000,
    retries: { retries: 6000, factor: 1, minTimeout: 300 },
  });
  try {
    const program = join(prefix, 'bin', name);
    if (existsSync(getCompletionMarkerPath(prefix)) && isProgram(program)) return;
    const installer =
      findOnPath('micromamba') ?? findOnPath('mamba') ?? findOnPath('conda') ?? (await installMicromamba());
    process.stderr.write(`Fetching ${packages.join(', ')} from conda-forge into ${prefix}\n`);
    await rm(prefix, { recursive: true, force: true });
    const args = ['create', '--yes', '--quiet', '--prefix', prefix, '--override-channels', '--channel', 'conda-forge'];
    const child = spawnSupervised(installer, [...args, ...packages]);
    if ((await child.exited) !== 0) throw new Error(`${installer} failed: ${child.getOutputTail()}`);
    if (!isProgram(program)) throw new Error(`${packages.join(', ')} contains no ${name} for this platform.`);
    await writeFile(getCompletionMarkerPath(prefix), '');
  } finally {
    await release();
  }
}

async function installMicromamba(): Promise<string> {
  const path = join(getCacheDirectory(), 'micromamba');
  if (isProgram(path)) return path;
  const platform = PLATFORMS[`${process.platform}-${process.arch}`];
  if (!platform) throw new Error(`micromamba has no build for ${process.platform} on ${process.arch}.`);
  const url = `${MICROMAMBA_RELEASE}/micromamba-${platform}`;
  process.stderr.write(`Fetching micromamba from ${url}\n`);
  await downloadProgram(url, path);
  return path;
}

/** Saves the program at `url` only if it matches the checksum published beside it. */
export async function downloadProgram(url: string, path: string): Promise<void> {
  const [program, checksum] = await Promise.all([downloadFile(url), downloadFile(`${url}.sha256`)]);
  const actualChecksum = createHash('sha256').update(program).digest('hex');
  if (actualChecksum !== checksum.toString().trim().split(/\s/)[0]) {
    throw new Error(`${url} does not match its published SHA-256 checksum.`);
  }
  await writeFile(`${path}.part`, program, { mode: 0o755 });
  await rename(`${path}.part`, path);
}

async function downloadFile(url: string): Promise<Buffer> {
  const response = await fetch(url, { signal: AbortSignal.timeout(DOWNLOAD_TIMEOUT_MS) }).catch((error: Error) => {
    throw new Error(`${url} could not be reached: ${error.cause ?? error.message}`);
  });
  if (!response.ok) throw new Error(`${url} replied ${response.status}.`);
  return Buffer.from(await response.arrayBuffer());
}

// Installs noderoll outside the checkout, from a tarball and from a git URL, and runs its demo from each.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';

const checkout = fileURLToPath(new URL('../..', import.meta.url));
const tempDirectory = mkdtempSync(join(tmpdir(), 'noderoll-install-'));

// `npm run` puts the checkout's own programs and settings in the environment. A user has neither.
const env = {
  ...Object.fromEntries(
    Object.entries(process.env).filter(([name]) => !/^npm_(package|lifecycle|config_local)/.test(name)),
  ),
  PATH: process.env.PATH.split(':')
    .filter((directory) => !directory.includes('node_modules'))
    .join(':'),
};
const runProgram = (cwd, program, ...args) =>
  execFileSync(program, args, { cwd, env, encoding: 'utf8', stdio: ['ignore', 'pipe', 'inherit'] }).trim();

const sources = {
  tarball() {
    runProgram(checkout, process.execPath, 'scripts/ready.mjs');
    runProgram(checkout, 'npm', 'pack', '--silent', '--pack-destination', tempDirectory);
    return join(
      tempDirectory,
      readdirSync(tempDirectory).find((name) => name.endsWith('.tgz')),
    );
  },
  git: () => `git+${pathToFileURL(checkout)}#${runProgram(checkout, 'git', 'rev-parse', 'HEAD')}`,
};

try {
  for (const [name, getSpecifier] of Object.entries(sources)) {
    const projectDirectory = join(tempDirectory, name);
    mkdirSync(projectDirectory);
    writeFileSync(join(projectDirectory, 'package.json'), '{"private": true}');
    console.log(
      `${name}: ${runProgram(projectDirectory, 'npm', 'install', '--no-audit', '--no-fund', getSpecifier())}`,
    );
    const { kubectl, noderoll } = JSON.parse(
      runProgram(projectDirectory, 'node_modules/.bin/noderoll', 'demo', '--output', 'json'),
    );
    assert.notDeepEqual(kubectl.down, []);
    assert.deepEqual(noderoll.down, []);
    assert.ok(noderoll.movesPerPod >= 1);
    console.log(`${name}: the demo ran, and noderoll kept every workload up.`);
  }
} finally {
  rmSync(tempDirectory, { recursive: true, force: true });
}

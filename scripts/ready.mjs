// Installs and builds, so that `npm test` and `npm run demo` each work as the only command on a fresh clone.
import { spawnSync } from 'node:child_process';
import { statSync } from 'node:fs';
import './check-node.mjs';

const getModifiedTimeMs = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;
const isInstalled = getModifiedTimeMs('node_modules/.package-lock.json') >= getModifiedTimeMs('package-lock.json');
if (!isInstalled) console.error('Installing the npm packages in package-lock.json.');
// `npm ci` also builds, through the prepare script.
const command = isInstalled ? 'npm run --silent build' : 'npm ci --include=dev --ignore-scripts=false';
process.exit(spawnSync(command, { shell: true, stdio: ['ignore', 2, 2] }).status ?? 1);

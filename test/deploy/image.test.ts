import { copyFileSync, readFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { expect, it, onTestFinished } from 'vitest';
import { createPrivateDirectory } from '../../src/process/supervised-process.ts';
import { runProgram } from './tools.ts';

const readJson = (path: string) => JSON.parse(readFileSync(path, 'utf8'));
const { dependencies, peerDependencies } = readJson('package.json');

async function listRetainedSdks(clouds: string) {
  const { path, remove } = createPrivateDirectory('image-');
  onTestFinished(remove);
  copyFileSync('package.json', join(path, 'package.json'));
  await runProgram(process.execPath, [resolve('deploy/image/choose-clouds.mjs'), clouds], { cwd: path });
  const manifest = readJson(join(path, 'package.json'));
  expect([manifest.devDependencies, manifest.peerDependencies]).toEqual([undefined, undefined]);
  return Object.keys(manifest.dependencies).filter((name) => !(name in dependencies));
}

it('the image keeps the SDKs of the chosen clouds alone, and every SDK belongs to a cloud', async () => {
  const allSdks = Object.keys(peerDependencies);
  expect(await listRetainedSdks('')).toEqual([]);
  expect(await listRetainedSdks('aws')).toEqual(allSdks.filter((name) => name.includes('aws')));
  expect((await listRetainedSdks('AWS, azure gcp')).sort()).toEqual(allSdks.sort());
});

it('an unknown cloud stops the build', async () => {
  await expect(listRetainedSdks('eks')).rejects.toThrow('CLOUDS names "eks". It takes any of: aws, azure, gcp.');
});

it('the build context holds everything that is compiled', () => {
  const patterns = readFileSync('.dockerignore', 'utf8').split('\n');
  for (const path of readJson('tsconfig.json').include) expect(patterns).toContain(`!${path}`);
});

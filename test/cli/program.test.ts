import { spawnSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { createProgram } from '../../cli/program.ts';

const { bin, version } = JSON.parse(readFileSync('package.json', 'utf8'));
const home = mkdtempSync(join(tmpdir(), 'noderoll-cli-'));
afterAll(() => rmSync(home, { recursive: true }));

const ROLLOUT = 'name: workers\nnodes: {selector: pool=a}\nprovider: {type: webhook, url: "http://127.0.0.1:1"}\n';
writeFileSync(join(home, 'valid.yaml'), ROLLOUT);
writeFileSync(join(home, 'typo.yaml'), `${ROLLOUT}maxParalel: 2\n`);

/** Runs the built command line without a kubeconfig. */
function runCli(args: string[], { main = resolve(bin.noderoll), input = '' } = {}) {
  return spawnSync(process.execPath, [main, ...args], { cwd: home, env: { HOME: home }, input, encoding: 'utf8' });
}

test('--help lists every command, and --version prints the version', () => {
  const { status, stdout } = runCli(['--help']);
  expect(status).toBe(0);
  for (const name of 'plan run list status explain pause resume skip retry abort rollback'.split(' ')) {
    expect(stdout).toMatch(new RegExp(`^  ${name} `, 'm'));
  }
  expect(runCli(['help', 'run']).stdout).toContain('--redis-url');
  expect(runCli(['--version']).stdout).toBe(`${version}\n`);
});

test('as a kubectl plugin its program name is kubectl noderoll', () => {
  const main = join(home, 'kubectl-noderoll');
  symlinkSync(resolve(bin['kubectl-noderoll']), main);
  expect(runCli(['status', '--help'], { main }).stdout).toContain('Usage: kubectl noderoll status');
});

test.each([
  [['stauts'], /Did you mean status/],
  [['run', '-f', 'valid.yaml', '--dry-run'], /Unknown option '--dry-run'/],
  [['run', '-f', 'valid.yaml', '-f', 'typo.yaml'], /one file only/],
  [['run', '-f', 'valid.yaml'], /not running in a terminal\. Pass --yes/],
  [['abort', 'workers'], /not running in a terminal\. Pass --yes/],
  [['--context', '', 'list'], /--context.*must not be empty/],
  [['skip', 'workers'], /Specify the rollout and the node/],
  [['list', '-o', 'yaml'], /text, json/],
])('%j is invalid input', (args, message) => {
  expect(runCli(args)).toMatchObject({ status: 2, stdout: '', stderr: expect.stringMatching(message) });
});

test('with --output json an error is the one document on standard output', () => {
  const { status, stdout } = runCli(['run', '-f', '-', '--yes', '-o=JSON'], { input: `${ROLLOUT}maxParalel: 2` });
  const message = expect.stringContaining('stdin:4: maxParalel');
  expect([status, JSON.parse(stdout)]).toEqual([2, { error: { code: 'bad-input', field: 'maxParalel', message } }]);
  expect(JSON.parse(runCli(['--output', 'json', 'plan']).stdout).error.message).toContain('--file');
});

test('schema prints the JSON Schema of the rollout file', () => {
  expect(JSON.parse(runCli(['schema']).stdout)).toMatchObject({
    required: ['name'],
    additionalProperties: false,
    properties: { maxSurge: { default: '33%' } },
  });
});

test('bash completes commands, options and their choices', () => {
  const createCompletionRequest = (line: string) =>
    `COMP_WORDS=(${line}); COMP_CWORD=$((\${#COMP_WORDS[@]} - 1)); _noderoll; echo "\${COMPREPLY[*]}"`;
  const lines = ['noderoll pa', 'noderoll run --re', 'noderoll list -o j', 'noderoll completion z'];
  const input = [runCli(['completion', 'bash']).stdout, ...lines.map(createCompletionRequest)].join('\n');
  expect(spawnSync('bash', { input, encoding: 'utf8' }).stdout).toBe('pause\n--redis-url\njson\nzsh\n');
});

test('the manual names every command, and no option that does not exist', async () => {
  const page = readFileSync('docs/command-line.md', 'utf8');
  const { commands } = await createProgram(() => true);
  const flags = ['--help', ...commands.flatMap(({ options }) => options.map(({ long }) => long))];
  expect(commands.map((command) => command.name()).filter((name) => !page.includes(`\`${name}`))).toEqual([]);
  expect(page.match(/(?<![-\w])--[a-z][-a-z]+/g)?.filter((flag) => !flags.includes(flag))).toEqual([]);
});

import { readdirSync } from 'node:fs';
import { expect, test } from 'vitest';
import { FORMAT } from '../../src/store/codec.ts';
import { expectSafe, runNoderoll, runRolloutCli, startApiProxy, useSandbox } from '../support/index.ts';
import { CLUSTER, CONFIG_MAPS, FIXTURES, readFixture, restoreFixture, SETTINGS } from './fixture.ts';

const open = useSandbox();
const formats = readdirSync(FIXTURES).filter((name) => name.startsWith('format-'));

test('the current format has a fixture', () => {
  expect(formats).toContain(`format-${FORMAT}`);
});

test.each(formats)('a rollout that was killed in a handover resumes from %s', async (format) => {
  const sandbox = await open(CLUSTER);
  const fixture = readFixture(format);
  await restoreFixture(sandbox, fixture);
  const { status, json } = await runRolloutCli(sandbox, SETTINGS);
  expect([status, json.state]).toEqual([0, 'done']);
  expect(Date.parse(json.createdAt)).toBe(JSON.parse(fixture.record.data.about).createdAt);
  expect(await expectSafe(sandbox)).toMatchObject({ launches: 2, terminations: 2, peakExtraMachines: 1, moves: 2 });
});

test.each(formats)('a rollout that was killed in a handover is aborted from %s', async (format) => {
  const sandbox = await open(CLUSTER);
  sandbox.kubelets.onPod = () => ({ startMs: Infinity });
  await restoreFixture(sandbox, readFixture(format));
  const { status, json } = await runNoderoll(sandbox, [
    'abort',
    '-f',
    sandbox.writeRolloutFile(),
    '--yes',
    '--output',
    'json',
  ]);
  expect([status, json.state]).toEqual([0, 'aborted']);
  await expectSafe(sandbox);
  expect([sandbox.audit.findEvents({ type: 'reattach' }).length, sandbox.fleet.listOutdated().length]).toEqual([1, 2]);
});

test('every command refuses a record from a newer version, and writes nothing', async () => {
  const sandbox = await open({ nodes: 1 });
  const { record } = readFixture(`format-${FORMAT}`);
  await sandbox.api.request('POST', CONFIG_MAPS, { ...record, data: { ...record.data, format: `${FORMAT + 1}` } });
  const proxy = await startApiProxy(sandbox);
  const file = ['-f', sandbox.writeRolloutFile()];
  const attempt = (...args: string[]) => runNoderoll(sandbox, args, { KUBECONFIG: proxy.kubeconfig });
  const commands = [
    ['plan', ...file],
    ...['run', 'abort', 'rollback'].map((command) => [command, ...file, '--yes']),
    ...['status', 'explain', 'pause', 'resume', 'retry'].map((command) => [command, 'workers']),
    ['skip', 'workers', 'node-1'],
  ];
  for (const args of commands) {
    const { status, stderr } = await attempt(...args);
    expect([args[0], status, stderr]).toEqual([args[0], 2, expect.stringContaining('from a newer noderoll')]);
  }
  expect((await attempt('list')).stderr).toContain('from a newer noderoll');
  expect(proxy.calls.filter(({ write }) => write)).toEqual([]);
  expect(sandbox.provider.calls).toEqual([]);
});

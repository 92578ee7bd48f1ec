import { expect, test } from 'vitest';
import { createDeployment, expectSafe, useSandbox } from '../support/index.ts';
import { createEngine } from './harness.ts';

const openSandbox = useSandbox();

test('a pool named after a member of Object.prototype resolves its target', async () => {
  const sandbox = await openSandbox({ nodes: 1, workloads: [createDeployment('web')] });
  const status = await (await createEngine(sandbox, { name: 'constructor' })).run();
  expect([status.state, sandbox.fleet.listOutdated()]).toEqual(['done', []]);
  expect(status.rollbackTargets).toEqual([{ pool: 'constructor', version: 'v1', nodeCount: 1 }]);
  await expectSafe(sandbox);
});

import { describe, expect, it } from 'vitest';
import { toCachedNode } from '../../../src/model/node.ts';
import { ProviderHost } from '../context.ts';

const nodes = ['blue', 'green', 'other'].map((name) => toCachedNode({ metadata: { name, labels: { pool: name } } }));
const startProvider = (to: string, selected = 1) =>
  new ProviderHost(
    { type: 'none', to },
    { getPoolNodes: () => nodes.slice(0, selected), getAllNodes: () => nodes },
  ).start();

describe('the none provider', () => {
  it.each([1, 2])('lists the old nodes and the destination, with %i of them selected', async (selected) => {
    expect((await (await startProvider('pool=green', selected)).listInventory({})).machines).toMatchObject([
      { nodeName: 'blue', outdated: true },
      { nodeName: 'green', outdated: false },
    ]);
  });

  it('rejects a destination with no node, and reports manual steps for a rollback', async () => {
    const provider = await startProvider('pool=typo');
    await expect(provider.runPreflight!({}, 0)).rejects.toThrow('matches no node');
    await expect(provider.resolveRollbackTarget({})).rejects.toThrow('uncordon them');
  });
});

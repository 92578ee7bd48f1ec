import { InputError } from '../../model/errors.ts';
import type { Node } from '../../model/node.ts';
import type { Provider } from '../../model/provider.ts';
import { matchesSelector, parseSelector } from '../../model/selector.ts';
import type { ProviderContext } from '../provider.ts';
import { toMachine } from '../shared/node-machine.ts';
import type { NoneConfig } from './config.ts';

export async function create({ to }: NoneConfig, context: ProviderContext): Promise<Provider> {
  const selector = parseSelector(to);
  const isDestination = (node: Node): boolean => matchesSelector(selector, node.labels);
  const getSourceNodes = (): Node[] => context.getPoolNodes().filter((node) => !isDestination(node));
  const getDestinationNodes = (): Node[] => context.getAllNodes().filter(isDestination);

  return {
    hasDesiredSize: true,
    resolveTarget: async () => ({}),
    listInventory: async () => ({
      machines: [
        ...getSourceNodes().map((node) => toMachine(node, true)),
        ...getDestinationNodes().map((node) => toMachine(node, false)),
      ],
    }),
    async runPreflight() {
      if (getDestinationNodes().length === 0) {
        throw new InputError(`provider.to (${to}) matches no node. Add the new nodes first.`, 'provider.to');
      }
      return { blockers: [], notes: ['The old nodes are left drained and cordoned. Remove them after the rollout.'] };
    },
    async resolveRollbackTarget() {
      throw new InputError(
        'The none provider does not support rollback. If the old nodes still exist, uncordon them, swap ' +
          'nodes.selector and provider.to, and run that rollout under a new name.',
      );
    },
  };
}

import { InputError } from '../../model/errors.ts';
import type { Node } from '../../model/node.ts';
import { AKS_POOL_LABEL, equalsIgnoreCase, getScaleSetRef, type ScaleSetRef } from '../microsoft/session.ts';

/** Returns the scale set of `nodes`, parsed from their provider IDs. */
export function findScaleSet(nodes: Node[], requestedName: string | undefined): ScaleSetRef {
  const managed = nodes.find(({ labels }) => AKS_POOL_LABEL in labels);
  if (managed) throw new InputError(`AKS manages ${managed.name}. Use the aks provider.`, 'provider.type');
  const refs = nodes.flatMap((node) => getScaleSetRef(node) ?? []);
  const found = [...new Map(refs.map((ref) => [Object.values(ref).join('/').toLowerCase(), ref])).values()];
  const [set, secondMatch] = found.filter(
    ({ name }) => requestedName === undefined || equalsIgnoreCase(name, requestedName),
  );
  if (set && !secondMatch) return set;
  const names = found.map(({ name, resourceGroup }) => `${name} (${resourceGroup})`).join(', ');
  if (secondMatch) {
    const fix = 'Narrow nodes.selector, or add one entry per scale set under pools.';
    throw new InputError(`The selected nodes belong to several scale sets: ${names}. ${fix}`, 'nodes.selector');
  }
  if (names)
    throw new InputError(`The selected nodes belong to ${names}, not to ${requestedName}.`, 'provider.scaleSet');
  throw new InputError(
    'No selected node has the provider ID of a scale set with uniform orchestration. ' +
      'For flexible scale sets and standalone VMs, use the command or webhook provider.',
    'provider.type',
  );
}

import { installAdmission } from './admission.ts';
import { getWorkload } from './audit/workloads.ts';
import type { ControlPlane } from './control-plane.ts';
import { waitUntil } from './wait-until.ts';

/**
 * While `create` runs, binds each workload's pods to its nodes in `nodesByWorkload`, in order. A temporary mutating
 * webhook sets `nodeName`, so the templates have no constraint and the scheduler places later pods.
 */
export async function runWithPodPlacement(
  controlPlane: ControlPlane,
  nodesByWorkload: Map<string, string[]>,
  create: () => Promise<void>,
): Promise<void> {
  if (nodesByWorkload.size === 0) return create();
  const rules = [{ operations: ['CREATE'], apiGroups: [''], apiVersions: ['v1'], resources: ['pods'] }];
  const remove = await installAdmission(controlPlane, {
    name: 'placer.sandbox.test',
    kind: 'MutatingWebhookConfiguration',
    settings: { rules, failurePolicy: 'Ignore' },
    review({ object, dryRun }) {
      const node = dryRun ? undefined : nodesByWorkload.get(getWorkload(object).name)?.shift();
      if (!node) return { allowed: true };
      const patch = JSON.stringify([{ op: 'add', path: '/spec/nodeName', value: node }]);
      return { allowed: true, patchType: 'JSONPatch', patch: Buffer.from(patch).toString('base64') };
    },
  });
  try {
    await create();
    await waitUntil(
      () => [...nodesByWorkload.values()].every((nodes) => nodes.length === 0),
      'pods to be bound to the nodes in `on`',
    );
  } finally {
    await remove();
  }
}

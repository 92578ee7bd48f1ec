import { InputError } from '../../model/errors.ts';
import type { Machine, Provider } from '../../model/provider.ts';
import type { ProviderContext } from '../provider.ts';
import { CloudError, hasCloudStatus, ignoreNotFound } from '../shared/cloud-error.ts';
import { createRollbackBaseline, markOutdatedForRollback, type RollbackBaseline } from '../shared/versions.ts';
import { WebhookClient } from './client.ts';
import type { WebhookConfig } from './config.ts';
import { parseInstance, parseInstances } from './response.ts';

type WebhookTarget = { origin: RollbackBaseline; rewound?: boolean };

/** Statuses that indicate an incorrect `provider.url` or token, and are therefore not retried. */
const MISCONFIGURATION_STATUSES = [301, 302, 303, 307, 308, 401, 403, 404, 405];

export async function create(config: WebhookConfig, context: ProviderContext): Promise<Provider<WebhookTarget>> {
  const client = new WebhookClient(config, context.signal);
  const listInstances = (): Promise<Machine[]> => client.sendRequest('GET', '/instances', parseInstances);

  function markOutdatedMachines(resolvedTarget: WebhookTarget, machines: Machine[]): Machine[] {
    const redacted = machines.map((machine) =>
      machine.message ? { ...machine, message: client.redact(machine.message) } : machine,
    );
    return resolvedTarget.rewound ? markOutdatedForRollback(redacted, resolvedTarget.origin) : redacted;
  }

  return {
    hasDesiredSize: false,
    async resolveTarget(previous) {
      try {
        return previous ?? { origin: createRollbackBaseline(await listInstances()) };
      } catch (error) {
        if (!hasCloudStatus(error, ...MISCONFIGURATION_STATUSES)) throw error;
        const field = error.status === 401 || error.status === 403 ? 'provider.tokenFrom' : 'provider.url';
        throw new InputError(`${error.message}. Check ${field}.`, field);
      }
    },
    listInventory: async (resolvedTarget) => ({
      machines: markOutdatedMachines(resolvedTarget, await listInstances()),
    }),
    async launch(resolvedTarget, { key, zone }) {
      const version = resolvedTarget.rewound ? resolvedTarget.origin.versions[0] : undefined;
      context.assertLeading();
      const machine = await client.sendRequest('POST', '/instances', parseInstance, { key, zone, version });
      if (machine.key !== undefined && machine.key !== key) {
        throw new CloudError(`POST /instances for the key ${key} returned a machine with another key.`);
      }
      return markOutdatedMachines(resolvedTarget, [{ ...machine, key }])[0];
    },
    async terminate(_pin, { id }) {
      context.assertLeading();
      await ignoreNotFound(client.sendRequest('DELETE', `/instances/${encodeURIComponent(id)}`, () => {}));
    },
    async resolveRollbackTarget(resolvedTarget) {
      if (resolvedTarget.origin.versions.length > 0) return { ...resolvedTarget, rewound: true };
      throw new InputError(
        'The webhook returned no version for the old machines, so noderoll cannot request it. Make the webhook ' +
          'launch the previous image and report the new machines as outdated, then run a rollout under a new name.',
      );
    },
  };
}

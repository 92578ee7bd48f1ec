import { installAdmission, WEBHOOK_DEFAULTS } from '../../sandbox/admission.ts';
import { isReady, type Manifest } from '../../sandbox/kinds.ts';
import type { Sandbox } from '../../sandbox/sandbox.ts';

type Denial = { code?: number; message: string } | undefined | false;

interface WebhookOptions {
  /** Default `guard.example.com`. */
  name?: string;
  /** Default `pods/eviction`. */
  resource?: string;
  /** Default `CREATE`. */
  operation?: string;
  /** The workload and Service in `default` that represent the webhook's server. Calls fail while it has no Ready pod. */
  backend?: string;
  /** Gets the AdmissionRequest: `name`, `namespace`, `object`, `dryRun`. */
  deny?: (request: Manifest) => Denial | Promise<Denial>;
}

/** Installs a fail-closed validating webhook, which is active from resolution until the sandbox stops. */
export async function startAdmissionWebhook(sandbox: Sandbox, options: WebhookOptions) {
  const { name = 'guard.example.com', resource = 'pods/eviction', operation = 'CREATE', backend, deny } = options;
  const rules = [{ operations: [operation], apiGroups: [''], apiVersions: ['v1'], resources: [resource] }];
  const requests: Manifest[] = [];
  // A simulated Service has no listener. This entry never matches, and only declares the backend in the configuration.
  const serviceWebhook = {
    ...WEBHOOK_DEFAULTS,
    name: `service.${name}`,
    rules,
    clientConfig: { service: { namespace: 'default', name: backend } },
    matchConditions: [{ name: 'never', expression: 'false' }],
  };
  const remove = await installAdmission(sandbox.controlPlane, {
    name,
    kind: 'ValidatingWebhookConfiguration',
    settings: { rules },
    others: backend ? [serviceWebhook] : [],
    async review(request) {
      requests.push(request);
      if (backend && !sandbox.listPods(backend).some((pod) => isReady(pod) && !pod.metadata.deletionTimestamp))
        return 'drop';
      const status = await deny?.(request);
      return status ? { allowed: false, status } : { allowed: true };
    },
  });
  sandbox.onStop(remove);
  return { requests, remove };
}

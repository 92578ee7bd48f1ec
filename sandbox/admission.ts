import { createServer } from 'node:https';
import { json } from 'node:stream/consumers';
import { isDeepStrictEqual } from 'node:util';
import type { ControlPlane } from './control-plane.ts';
import { getCollectionPath, type Manifest } from './kinds.ts';
import { listen } from './listen.ts';
import { waitUntil } from './wait-until.ts';

export interface Admission {
  /** A domain name, such as `drain.example.com`. */
  name: string;
  kind: 'ValidatingWebhookConfiguration' | 'MutatingWebhookConfiguration';
  /** The webhook's `rules`, `failurePolicy` and so on. */
  settings: Manifest;
  /** Additional webhooks of the same configuration. */
  others?: Manifest[];
  /** Returns the AdmissionReview's `response`, or `drop` to close the connection. */
  review(request: Manifest): Manifest | 'drop' | Promise<Manifest | 'drop'>;
}

export const WEBHOOK_DEFAULTS = { sideEffects: 'None', admissionReviewVersions: ['v1'], timeoutSeconds: 30 };

/** Serves an admission webhook on loopback. Resolves with its remover once the API server has called it. */
export async function installAdmission(controlPlane: ControlPlane, admission: Admission): Promise<() => Promise<void>> {
  const { api } = controlPlane;
  const { name, kind, settings, others = [] } = admission;
  const probe = { metadata: { name: 'probe', labels: { 'sandbox.test/probe': name } } };
  let wasProbed = false;
  const server = createServer(controlPlane.tls, async (request, response) => {
    const body = (await json(request).catch(() => undefined)) as Manifest | undefined;
    if (!body) return;
    const isProbe = isDeepStrictEqual(body.request.object?.metadata?.labels, probe.metadata.labels);
    wasProbed ||= isProbe;
    const decision = isProbe ? { allowed: true } : await admission.review(body.request);
    if (decision === 'drop') return void response.destroy();
    response.setHeader('content-type', 'application/json');
    response.end(JSON.stringify({ ...body, request: undefined, response: { uid: body.request.uid, ...decision } }));
  });
  const { port, close } = await listen(server);
  const caBundle = Buffer.from(controlPlane.tls.cert).toString('base64');
  const commonSettings = { ...WEBHOOK_DEFAULTS, clientConfig: { url: `https://127.0.0.1:${port}`, caBundle } };
  // A configuration takes effect atomically and after a delay. A call to `probeWebhook` shows that it has.
  const probeWebhook = {
    name: `probe.${name}`,
    rules: [{ operations: ['CREATE'], apiGroups: [''], apiVersions: ['v1'], resources: ['configmaps'] }],
    objectSelector: { matchLabels: probe.metadata.labels },
    failurePolicy: 'Ignore',
  };
  const webhooks = [{ name, ...commonSettings, ...settings }, { ...commonSettings, ...probeWebhook }, ...others];
  const remove = (): Promise<void> => api.delete(kind, name).finally(close);
  try {
    await api.create({ kind, metadata: { name }, webhooks });
    await waitUntil(async () => {
      await api.request('POST', `${getCollectionPath('ConfigMap', 'default')}?dryRun=All`, probe);
      return wasProbed;
    }, `the API server to call ${name}`);
    return remove;
  } catch (error) {
    await remove();
    throw error;
  }
}

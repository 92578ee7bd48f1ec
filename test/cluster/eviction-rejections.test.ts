import { expect, test } from 'vitest';
import { parseRejection } from '../../src/cluster/eviction.ts';
import { ApiError } from '../../src/model/api-error.ts';

const createStatus = (message: string, reason?: string, detail?: string) =>
  JSON.stringify({ kind: 'Status', message, details: reason && { causes: [{ reason, message: detail }] } });

const VIOLATES = "Cannot evict pod as it would violate the pod's disruption budget.";
const DENIED = 'admission webhook "guard.example.com" denied the request: it would violate a PodDisruptionBudget';

test.each([
  ['an exhausted budget', 429, 'pdb-exhausted', createStatus(VIOLATES, 'DisruptionBudget', 'web needs 2 healthy pods')],
  ['throttling in plain text', 429, 'throttled', 'Too many requests, please try again later.\n'],
  [
    'a missing permission',
    403,
    'eviction-failed',
    createStatus('pods "web" is forbidden: User "u" cannot create pods/eviction'),
  ],
  ['a negative budget', 403, 'eviction-failed', createStatus('pdb disruptions allowed is negative')],
  ['another pod of that name', 409, 'eviction-failed', createStatus('Precondition failed: UID in precondition: 1')],
  ['several PDBs', 500, 'pdb-overlap', createStatus('This pod has more than one PodDisruptionBudget')],
  ['a server error', 500, 'eviction-failed', createStatus('etcdserver: leader changed')],
  [
    'conflicts on the PDB',
    504,
    'eviction-failed',
    createStatus('couldn\'t update PodDisruptionBudget "web" due to conflicts'),
  ],
  ['an empty reply', 502, 'eviction-failed', ''],
])('%s (%i) is parsed as %s', (_description, code, reason, body) => {
  expect(parseRejection(new ApiError(code, body))).toMatchObject({ reason, status: code });
});

test.each([400, 403, 404, 429, 500])('a webhook that denies with %i is named, with its message', (code) => {
  expect(parseRejection(new ApiError(code, createStatus(DENIED)))).toMatchObject({
    reason: 'webhook-denied',
    webhook: 'guard.example.com',
    serverMessage: DENIED,
  });
});

test.each([
  [500, 'Internal error occurred: failed calling webhook "guard": context deadline exceeded'],
  [422, "pods \"web\" is forbidden: ValidatingAdmissionPolicy 'guard' with binding 'b' denied request"],
])('a webhook that is down and an admission policy are named too (%i)', (code, message) => {
  expect(parseRejection(new ApiError(code, createStatus(message)))).toMatchObject({
    reason: 'webhook-denied',
    webhook: 'guard',
  });
});

test('a stale PDB keeps the server’s detail and its Retry-After', () => {
  const body = createStatus(VIOLATES, 'DisruptionBudget', 'web is still being processed by the server.');
  expect(parseRejection(new ApiError(429, body, 10))).toMatchObject({
    reason: 'pdb-exhausted',
    retryAfterSeconds: 10,
    serverMessage: `${VIOLATES} web is still being processed by the server.`,
  });
});

test('a pod that is deleted, or whose namespace is terminating, is not a rejection', () => {
  expect(parseRejection(new ApiError(404, createStatus('pods "web" not found')))).toBeUndefined();
  expect(
    parseRejection(new ApiError(403, createStatus('it is being terminated', 'NamespaceTerminating'))),
  ).toBeUndefined();
});

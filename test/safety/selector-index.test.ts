import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { findMatchingObjects } from '../../src/model/label-index.ts';
import { addMetadata, type ClusterObject, type Labels } from '../../src/model/object.ts';
import { matchesSelector, type Selector } from '../../src/model/selector.ts';
import { defineSelectorLookup, type ScopedSelector } from '../../src/model/selector-index.ts';
import { Table } from '../../src/model/table.ts';
import { TEMPLATE_HASH } from '../../src/model/well-known-keys.ts';
import { findTemplateHashNetworkPolicy } from '../../src/safety/network-policies.ts';
import { findWorkloadRule } from '../../src/safety/workload-rules.ts';
import { buildTestSnapshot, createCachedObject, createRawPod } from '../support/snapshot.ts';

const OPTIONS = { seed: 1, numRuns: 100 };

const key = fc.constantFrom('app', 'constructor', TEMPLATE_HASH);
const value = fc.constantFrom('', 'a', 'b');
const namespace = fc.constantFrom('shop', 'system');
const scope = fc.option(namespace, { nil: undefined });
const labels = fc.dictionary(key, value, { noNullPrototype: true });
/** Two of these exceed the limit on a selector's path count. */
const manyValues = fc.constant(['a', ...'0123456789']);
const requirement = fc.oneof(
  fc.record({
    key,
    operator: fc.constantFrom('In', 'NotIn'),
    values: fc.oneof(fc.array(value, { maxLength: 3 }), manyValues),
  }),
  fc.record({ key, operator: fc.constantFrom('Exists', 'DoesNotExist') }),
);
const selector: fc.Arbitrary<Selector> = fc.record(
  { matchLabels: fc.dictionary(key, value, { maxKeys: 2 }), matchExpressions: fc.array(requirement, { maxLength: 3 }) },
  { requiredKeys: [] },
);
const scopedSelector = fc.record({ namespace: scope, selector: fc.option(selector, { nil: undefined }) });
const target = fc.record({ namespace, labels });

const listUids = (objects: Iterable<ClusterObject>) => Array.from(objects, ({ uid }) => uid).sort();
const isMatch = (scoped: ScopedSelector, pod: { namespace: string; labels: Labels }) =>
  (scoped.namespace ?? pod.namespace) === pod.namespace && matchesSelector(scoped.selector, pod.labels);

/** Inserts, updates and removes objects, and calls `check` after each change. */
function applyChanges<T extends object>(
  changes: [number, T | null][],
  check: (table: Table<ClusterObject & T>) => void,
) {
  const table = new Table<ClusterObject & T>();
  for (const [id, fields] of changes) {
    if (fields) table.put(addMetadata({ uid: `${id}`, name: `${id}` }, fields));
    else table.remove(`${id}`);
    check(table);
  }
}

test('a selector lookup agrees with a scan while the table changes', async () => {
  const find = defineSelectorLookup((item: ClusterObject & { selectors: ScopedSelector[] }) => item.selectors);
  const fields = fc.record({ selectors: fc.array(scopedSelector, { maxLength: 2 }) });
  const changes = fc.array(fc.tuple(fc.nat(8), fc.option(fields)), { minLength: 30 });
  const property = fc.property(changes, target, (list, pod) =>
    applyChanges(list, (table) => {
      const expected = table.all().filter(({ selectors }) => selectors.some((one) => isMatch(one, pod)));
      expect(listUids(find(table, pod))).toEqual(listUids(expected));
    }),
  );
  await fc.assert(property, OPTIONS);
});

test('a label lookup agrees with a scan while the table changes', async () => {
  const changes = fc.array(fc.tuple(fc.nat(150), fc.option(target)), { minLength: 200 });
  const property = fc.property(changes, scopedSelector, (list, scoped) =>
    applyChanges(list, (table) => {
      const found = findMatchingObjects(table, scoped.namespace, scoped.selector);
      expect(listUids(found).join()).toBe(listUids(table.all().filter((pod) => isMatch(scoped, pod))).join());
    }),
  );
  await fc.assert(property, { ...OPTIONS, numRuns: 40 });
});

test('a NetworkPolicy is found exactly if removing the template hash changes whether it selects the pod', async () => {
  const property = fc.property(selector, fc.boolean(), target, (podSelector, anyNamespace, pod) => {
    const from = [{ podSelector, ...(anyNamespace && { namespaceSelector: {} }) }];
    const snapshot = buildTestSnapshot({
      networkpolicies: [{ metadata: { name: 'ingress', namespace: 'shop' }, spec: { ingress: [{ from }] } }],
    });
    const { [TEMPLATE_HASH]: _hash, ...detachedLabels } = pod.labels;
    const isAffected =
      (anyNamespace || pod.namespace === 'shop') &&
      matchesSelector(podSelector, pod.labels) !== matchesSelector(podSelector, detachedLabels);
    const policy = findTemplateHashNetworkPolicy(snapshot, createCachedObject('pods', createRawPod('web', pod)));
    expect(policy?.name).toBe(isAffected ? 'ingress' : undefined);
  });
  await fc.assert(property, { ...OPTIONS, numRuns: 1000 });
});

test('the first matching workload rule applies', () => {
  const rules = [{ namespace: 'system' }, { selector: 'app=web,!canary' }, { namespace: 'shop' }, { selector: 'app' }];
  const findRule = (options: object) =>
    findWorkloadRule(rules, createCachedObject('pods', createRawPod('web', options)));
  expect(findRule({ namespace: 'system', labels: { app: 'web' } })).toBe(rules[0]);
  expect(findRule({ namespace: 'shop', labels: { app: 'web' } })).toBe(rules[1]);
  expect(findRule({ namespace: 'shop', labels: { app: 'web', canary: '' } })).toBe(rules[2]);
  expect(findRule({ labels: { app: 'store' } })).toBe(rules[3]);
  expect(findRule({})).toBeUndefined();
});

import { expect, test } from 'vitest';
import { parseAllDocuments } from 'yaml';
import { CHART, runHelm } from './tools.ts';

test('on OpenShift the chart grants delete on pods, which the patch of a handover needs', async () => {
  const text = await runHelm(['template', 'noderoll', CHART, '--api-versions=security.openshift.io/v1']);
  const rules = parseAllDocuments(text).flatMap((document) => document.toJS()?.rules ?? []);
  expect(rules).toContainEqual({ apiGroups: [''], resources: ['pods'], verbs: ['delete'] });
});

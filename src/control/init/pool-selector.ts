import type { Labels } from '../../model/object.ts';
import { matchesSelector, parseSelector } from '../../model/selector.ts';
import { isPoolLabel } from './classify-node.ts';

/** Labels that a replacement may not share with the node that it replaces. */
const UNSTABLE_LABEL_KEY =
  /hostname|zone|region|topology|instance-(id|type)|version|image|revision|hash|kernel|noderoll|^beta\./i;

function getLabelRank(key: string): number {
  if (key.startsWith('node-role.kubernetes.io/')) return 1;
  if (isPoolLabel(key)) return 0;
  return key.startsWith('kubernetes.io/') ? 3 : 2;
}

/** Returns a short selector that matches all of `pool` and none of `others`, or `undefined` if there is none. */
export function computePoolSelector(pool: readonly Labels[], others: readonly Labels[]): string | undefined {
  const getStableKeys = (nodes: readonly Labels[]): string[] =>
    [...new Set(nodes.flatMap(Object.keys))]
      .filter((key) => !UNSTABLE_LABEL_KEY.test(key))
      .sort((a, b) => getLabelRank(a) - getLabelRank(b));
  const [firstLabels = {}] = pool;
  const sharedTerms = getStableKeys([firstLabels])
    .filter((key) => pool.every((labels) => labels[key] === firstLabels[key]))
    .map((key) => (firstLabels[key] ? `${key}=${firstLabels[key]}` : key));
  const selectedTerms: string[] = [];
  let remainingOthers = others;
  const applyTerm = (term: string): void => {
    const selector = parseSelector(term);
    const stillMatching = remainingOthers.filter((labels) => matchesSelector(selector, labels));
    if (stillMatching.length < remainingOthers.length) selectedTerms.push(term);
    remainingOthers = stillMatching;
  };
  for (const term of sharedTerms) applyTerm(term);
  for (const key of getStableKeys(remainingOthers))
    if (pool.every((labels) => !Object.hasOwn(labels, key))) applyTerm(`!${key}`);
  return remainingOthers.length > 0 ? undefined : selectedTerms.join(',') || sharedTerms[0];
}

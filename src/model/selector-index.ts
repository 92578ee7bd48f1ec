import type { ClusterObject, Labels } from './object.ts';
import { listRequirements, meetsRequirement, type Requirement, type Selector } from './selector.ts';
import type { Table, TableIndex } from './table.ts';

/** A selector and the namespace of the objects that it applies to. An undefined `namespace` means every namespace. */
export interface ScopedSelector {
  namespace: string | undefined;
  /** Undefined matches nothing. */
  selector: Selector | undefined;
}

/** Bounds the cross product of one selector's `In` requirements. Further requirements are evaluated on lookup. */
const MAX_PATH_COUNT = 64;

/** Stands for any value of a label, in an `Exists` requirement. */
const ANY_VALUE = Symbol('any value');

/** Each edge is one requirement, so selectors with a common prefix of requirements share its evaluation. */
interface TrieNode<T> {
  items?: Set<T>;
  /** Edges that are found by hash lookup: label key, then label value. */
  hashed?: Map<string, Map<string | symbol, TrieNode<T>>>;
  /** Edges that must be evaluated, such as `NotIn`, by the JSON of their requirement. */
  evaluated?: Map<string, TrieNode<T> & { requirement: Requirement }>;
}

const isEmptyNode = ({ items, hashed, evaluated }: TrieNode<unknown>): boolean =>
  !items?.size && !hashed?.size && !evaluated?.size;

/** Applies `update` to the items at the end of each path of `requirements`, and removes the nodes that it empties. */
function updatePaths<T>(
  node: TrieNode<T>,
  [requirement, ...remaining]: readonly Requirement[],
  pathCount: number,
  update: (items: Set<T>) => void,
): void {
  if (!requirement) {
    node.items ??= new Set();
    update(node.items);
    return;
  }
  const { key, operator } = requirement;
  const values = operator === 'In' ? new Set(requirement.values) : new Set([ANY_VALUE]);
  const isWithinLimit = pathCount === 1 || values.size === 1 || pathCount * values.size <= MAX_PATH_COUNT;
  if ((operator === 'In' || operator === 'Exists') && isWithinLimit) {
    node.hashed ??= new Map();
    const children = node.hashed.getOrInsertComputed(key, () => new Map());
    for (const value of values) {
      const child = children.getOrInsertComputed(value, () => ({}));
      updatePaths(child, remaining, pathCount * values.size, update);
      if (isEmptyNode(child)) children.delete(value);
    }
    if (children.size === 0) node.hashed.delete(key);
    return;
  }
  const edgeId = JSON.stringify([key, operator, requirement.values]);
  node.evaluated ??= new Map();
  const child = node.evaluated.getOrInsertComputed(edgeId, () => ({ requirement }));
  updatePaths(child, remaining, pathCount, update);
  if (isEmptyNode(child)) node.evaluated.delete(edgeId);
}

function collectMatches<T>(node: TrieNode<T> | undefined, labels: Labels, found: Set<T>, limit: number): void {
  if (!node) return;
  for (const item of node.items ?? []) {
    if (found.size >= limit) return;
    found.add(item);
  }
  if (node.hashed) {
    for (const key in labels) {
      const children = node.hashed.get(key);
      collectMatches(children?.get(labels[key] ?? ''), labels, found, limit);
      collectMatches(children?.get(ANY_VALUE), labels, found, limit);
    }
  }
  for (const child of node.evaluated?.values() ?? []) {
    if (found.size >= limit) return;
    if (meetsRequirement(labels, child.requirement)) collectMatches(child, labels, found, limit);
  }
}

/** Finds the items that have a selector which matches given labels, without evaluating every selector. */
export class SelectorIndex<T> implements TableIndex<T> {
  private readonly roots = new Map<string | undefined, TrieNode<T>>();
  private readonly getSelectors: (item: T) => readonly ScopedSelector[];

  constructor(getSelectors: (item: T) => readonly ScopedSelector[]) {
    this.getSelectors = getSelectors;
  }

  add(item: T): void {
    this.updateItem(item, (items) => items.add(item));
  }

  delete(item: T): void {
    this.updateItem(item, (items) => items.delete(item));
  }

  /** Returns at most `limit` items, in no specified order. The result is exact: it needs no further filtering. */
  findMatches({ namespace, labels }: { namespace: string; labels: Labels }, limit = Infinity): T[] {
    if (this.roots.size === 0) return [];
    const found = new Set<T>();
    collectMatches(this.roots.get(namespace), labels, found, limit);
    collectMatches(this.roots.get(undefined), labels, found, limit);
    return [...found];
  }

  private updateItem(item: T, update: (items: Set<T>) => void): void {
    for (const { namespace, selector } of this.getSelectors(item)) {
      if (!selector) continue;
      const root = this.roots.getOrInsertComputed(namespace, () => ({}));
      updatePaths(root, listRequirements(selector), 1, update);
      if (isEmptyNode(root)) this.roots.delete(namespace);
    }
  }
}

/**
 * Returns a function that finds the objects of a table whose selectors match a pod. Call this once, at module level:
 * each call defines another index, which a table builds on first use and then keeps current.
 */
export function defineSelectorLookup<T extends ClusterObject>(
  getSelectors: (item: T) => readonly ScopedSelector[],
): (table: Table<T>, pod: { namespace: string; labels: Labels }, limit?: number) => T[] {
  const createIndex = (): SelectorIndex<T> => new SelectorIndex(getSelectors);
  return (table, pod, limit) => table.getIndex(createIndex).findMatches(pod, limit);
}

import type { ClusterObject, Labels } from './object.ts';
import { listRequirements, matchesSelector, meetsRequirement, type Requirement, type Selector } from './selector.ts';
import { byNamespace, type Table } from './table.ts';

type Labelled = ClusterObject & { labels: Labels };

/** A set of at most this many objects is scanned, which is cheaper than partitioning it. */
const MAX_SCAN_SIZE = 16;

const listPairs = ({ labels }: Labelled): string[] => Object.entries(labels).map(([key, value]) => `${key}=${value}`);
const listKeys = ({ labels }: Labelled): string[] => Object.keys(labels);
const listScopedPairs = (item: Labelled): string[] => listPairs(item).map((pair) => `${item.namespace}/${pair}`);
const listScopedKeys = (item: Labelled): string[] => listKeys(item).map((key) => `${item.namespace}/${key}`);
const listWildcard = (): string[] => ['*'];

/** Disjoint sets that together contain every match, and the requirements that they do not yet guarantee. */
interface Candidates<T> {
  sets: ReadonlySet<T>[];
  count: number;
  remaining: Requirement[];
}

/** Looks up the `In` or `Exists` requirement that the fewest objects meet. */
function findCandidates<T extends Labelled>(
  table: Table<T>,
  namespace: string | undefined,
  selector: Selector,
): Candidates<T> {
  const [prefix, byPair, byKey] =
    namespace === undefined ? ['', listPairs, listKeys] : [`${namespace}/`, listScopedPairs, listScopedKeys];
  const requirements = listRequirements(selector);
  let best: Candidates<T> | undefined;
  for (const [index, { key, operator, values }] of requirements.entries()) {
    if (operator !== 'In' && operator !== 'Exists') continue;
    const sets =
      operator === 'In'
        ? [...new Set(values)].map((value) => table.getByIndex(byPair, `${prefix}${key}=${value}`))
        : [table.getByIndex(byKey, `${prefix}${key}`)];
    const count = sets.reduce((sum, { size }) => sum + size, 0);
    if (!best || count < best.count) best = { sets, count, remaining: requirements.toSpliced(index, 1) };
  }
  if (best) return best;
  const all = namespace === undefined ? table.getByIndex(listWildcard, '*') : table.getByIndex(byNamespace, namespace);
  return { sets: [all], count: all.size, remaining: requirements };
}

/** Objects by their value of one label. Those without the label are under `undefined`. */
type Partition<T> = Map<string | undefined, Set<T>>;

/** Caches partitions until the table changes, so that selectors with a common label do not each scan its objects. */
class PartitionCache<T extends Labelled> {
  private partitions?: Map<ReadonlySet<T>, Map<string, Partition<T>>>;

  add(): void {
    this.partitions = undefined;
  }

  delete(): void {
    this.partitions = undefined;
  }

  getPartition(items: ReadonlySet<T>, key: string): Partition<T> {
    this.partitions ??= new Map();
    return this.partitions
      .getOrInsertComputed(items, () => new Map())
      .getOrInsertComputed(key, () => {
        const groups = Map.groupBy(items, ({ labels }) => (Object.hasOwn(labels, key) ? labels[key] : undefined));
        return new Map(groups.entries().map(([value, group]) => [value, new Set(group)]));
      });
  }
}

const createPartitionCache = <T extends Labelled>(): PartitionCache<T> => new PartitionCache();

function selectGroups<T>(partition: Partition<T>, requirement: Requirement): Set<T>[] {
  const { key, operator, values } = requirement;
  if (operator === 'In' || operator === 'DoesNotExist')
    return [...new Set(operator === 'In' ? values : [undefined])].flatMap((value) => partition.get(value) ?? []);
  return [...partition].flatMap(([value, group]) =>
    meetsRequirement(value === undefined ? {} : { [key]: value }, requirement) ? group : [],
  );
}

/** Returns the objects that `selector` matches. An undefined `namespace` means every namespace. */
export function findMatchingObjects<T extends Labelled>(
  table: Table<T>,
  namespace: string | undefined,
  selector: Selector | undefined,
): T[] {
  if (!selector) return [];
  const filterSet = (items: ReadonlySet<T>, [requirement, ...remaining]: Requirement[]): T[] => {
    if (!requirement) return [...items];
    if (items.size <= MAX_SCAN_SIZE) return [...items].filter(({ labels }) => matchesSelector(selector, labels));
    const partition = table.getIndex(createPartitionCache<T>).getPartition(items, requirement.key);
    return selectGroups(partition, requirement).flatMap((group) => filterSet(group, remaining));
  };
  const { sets, remaining } = findCandidates(table, namespace, selector);
  return sets.flatMap((items) => filterSet(items, remaining));
}

/** Returns an upper bound on the number of objects in all namespaces that `selector` matches, without reading them. */
export function estimateMatchCount<T extends Labelled>(table: Table<T>, selector: Selector | undefined): number {
  return selector ? findCandidates(table, undefined, selector).count : 0;
}

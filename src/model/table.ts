import type { ClusterObject } from './object.ts';

const EMPTY_SET: ReadonlySet<never> = new Set();

/** A structure that a table keeps current. `delete` receives the same object that `add` did. */
export interface TableIndex<T> {
  add(item: T): void;
  delete(item: T): void;
}

/** Objects of one kind, by UID and by name, with indexes that are built on first use and then kept current. */
export class Table<T extends ClusterObject> {
  private readonly byUid = new Map<string, T>();
  private readonly byName = new Map<string, T>();
  private readonly indexes = new Map<(item: T) => readonly string[], Map<string, Set<T>>>();
  private readonly customIndexes = new Map<() => TableIndex<T>, TableIndex<T>>();

  get size(): number {
    return this.byUid.size;
  }

  all(): IterableIterator<T> {
    return this.byUid.values();
  }

  get(uid: string): T | undefined {
    return this.byUid.get(uid);
  }

  getByName(name: string, namespace = ''): T | undefined {
    return this.byName.get(namespace ? `${namespace}/${name}` : name);
  }

  /** The objects for which `getKeys` yields `key`. Pass a module-level function: its identity names the index. */
  getByIndex(getKeys: (item: T) => readonly string[], key: string): ReadonlySet<T> {
    let index = this.indexes.get(getKeys);
    if (!index) {
      index = new Map();
      this.indexes.set(getKeys, index);
      for (const item of this.byUid.values()) addToIndex(index, getKeys(item), item);
    }
    return index.get(key) ?? EMPTY_SET;
  }

  /** Returns the index that `createIndex` builds. Pass a module-level function: its identity names the index. */
  getIndex<Index extends TableIndex<T>>(createIndex: () => Index): Index {
    const existing = this.customIndexes.get(createIndex);
    if (existing) return existing as Index;
    const index = createIndex();
    for (const item of this.byUid.values()) index.add(item);
    this.customIndexes.set(createIndex, index);
    return index;
  }

  put(item: T): void {
    this.remove(item.uid);
    this.byUid.set(item.uid, item);
    this.byName.set(getNameKey(item), item);
    for (const [getKeys, index] of this.indexes) addToIndex(index, getKeys(item), item);
    for (const index of this.customIndexes.values()) index.add(item);
  }

  remove(uid: string): void {
    const item = this.byUid.get(uid);
    if (!item) return;
    this.byUid.delete(uid);
    if (this.byName.get(getNameKey(item)) === item) this.byName.delete(getNameKey(item));
    for (const index of this.customIndexes.values()) index.delete(item);
    for (const [getKeys, index] of this.indexes) {
      for (const key of getKeys(item)) {
        const items = index.get(key);
        if (items?.delete(item) && items.size === 0) index.delete(key);
      }
    }
  }
}

function getNameKey({ namespace, name }: ClusterObject): string {
  return namespace ? `${namespace}/${name}` : name;
}

function addToIndex<T>(index: Map<string, Set<T>>, keys: readonly string[], item: T): void {
  for (const key of keys) index.set(key, (index.get(key) ?? new Set<T>()).add(item));
}

export const byNamespace = (item: ClusterObject): string[] => [item.namespace];

/** Caches the result of `read` for `ttlMs`. Failures are not cached. */
export class CachedValue<T> {
  private entry?: { value: Promise<T>; expiresAt: number };
  private readonly read: () => Promise<T>;
  private readonly ttlMs: number;

  constructor(read: () => Promise<T>, ttlMs = Number.POSITIVE_INFINITY) {
    this.read = read;
    this.ttlMs = ttlMs;
  }

  get(): Promise<T> {
    return this.entry && performance.now() < this.entry.expiresAt ? this.entry.value : this.refresh();
  }

  refresh(): Promise<T> {
    const value = this.read();
    this.entry = { value, expiresAt: performance.now() + this.ttlMs };
    value.catch(() => {
      if (this.entry?.value === value) this.entry = undefined;
    });
    return value;
  }

  /** Invalidates the cache when `write` settles. A write that reports failure may still have taken effect. */
  invalidateAfter<R>(write: Promise<R>): Promise<R> {
    return write.finally(() => {
      this.entry = undefined;
    });
  }
}

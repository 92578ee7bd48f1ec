import type { IncomingMessage } from 'node:http';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Client, METADATA_ONLY_HEADERS } from './client.ts';
import { getCollectionPath, type Kind, type Manifest } from './kinds.ts';
import { waitUntil } from './wait-until.ts';

/** `previous` is undefined for a new object. If `isDeleted`, `object` is its last state. */
export type ChangeListener = (object: Manifest, previous: Manifest | undefined, isDeleted: boolean) => void;

export const getRevision = (object: Manifest): number => Number(object.metadata.resourceVersion);

/** Every object of one kind by UID, kept current by one watch that survives restarts of the API server. */
export class Informer {
  readonly objects = new Map<string, Manifest>();
  revision = 0;
  private readonly listeners: ChangeListener[] = [];
  private stream?: IncomingMessage;
  private stopped = false;
  private readonly api: Client;
  private readonly kind: Kind;

  constructor(api: Client, kind: Kind) {
    this.api = api;
    this.kind = kind;
  }

  async start(): Promise<void> {
    await this.relist();
    void this.runWatchLoop();
  }

  onChange(listener: ChangeListener): void {
    this.listeners.push(listener);
  }

  all(): Manifest[] {
    return [...this.objects.values()];
  }

  /** Resolves once every change made before the call has been seen. */
  async waitForSync(): Promise<void> {
    const list = await this.api.request('GET', getCollectionPath(this.kind), undefined, METADATA_ONLY_HEADERS);
    const items: Manifest[] = list.items ?? [];
    const listedUids = new Set(items.map((item) => item.metadata.uid));
    const newestRevision = items.reduce<number>((max, item) => Math.max(max, getRevision(item)), 0);
    const isCurrent = (object: Manifest) =>
      listedUids.has(object.metadata.uid) || getRevision(object) > getRevision(list);
    await waitUntil(
      () => this.revision >= newestRevision && this.all().every(isCurrent),
      `the watch on ${this.kind} to sync`,
    );
  }

  stop(): void {
    this.stopped = true;
    this.stream?.destroy();
  }

  private async relist(): Promise<void> {
    const list = await this.api.request('GET', getCollectionPath(this.kind));
    const listedUids = new Set(list.items.map((item: Manifest) => item.metadata.uid));
    for (const item of list.items) this.applyChange(item, false);
    for (const [uid, object] of this.objects) if (!listedUids.has(uid)) this.applyChange(object, true);
    this.revision = getRevision(list);
  }

  private async runWatchLoop(): Promise<void> {
    while (!this.stopped) {
      try {
        if (await this.watchUntilClosed()) await this.relist();
      } catch (error) {
        // Connection errors are retried. A listener's TypeError is rethrown, because it invalidates the audit.
        if (error instanceof TypeError) throw error;
      }
      await sleep(50);
    }
  }

  /** Resolves with true if `revision` has expired, which requires a relist. */
  private async watchUntilClosed(): Promise<boolean> {
    const query = `watch=1&allowWatchBookmarks=true&resourceVersion=${this.revision}`;
    const stream = await this.api.open('GET', `${getCollectionPath(this.kind)}?${query}`);
    this.stream = stream;
    try {
      if (this.stopped || stream.statusCode !== 200) return stream.statusCode === 410;
      const lines = createInterface({ input: stream });
      stream.once('close', () => lines.close());
      for await (const line of lines) {
        const { type, object } = JSON.parse(line);
        if (type === 'ERROR') return true;
        this.revision = getRevision(object);
        if (type !== 'BOOKMARK' && !this.stopped) this.applyChange(object, type === 'DELETED');
      }
      return false;
    } finally {
      stream.destroy();
    }
  }

  private applyChange(object: Manifest, isDeleted: boolean): void {
    const { uid } = object.metadata;
    const previous = this.objects.get(uid);
    object.metadata.managedFields = undefined;
    if (isDeleted) this.objects.delete(uid);
    else this.objects.set(uid, object);
    for (const listener of this.listeners) listener(object, previous, isDeleted);
  }
}

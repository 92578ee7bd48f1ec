import type { Node } from '../model/node.ts';
import type { Pod } from '../model/pod.ts';

export interface BoundPod {
  pod: Pod;
  node: Node;
}

/** A query that groups matching pods by topology domain. */
export interface DomainQuery {
  /** Must include every input of the result other than the cluster's state. */
  getCacheKey(): unknown;
  /** Returns a superset of the matching pods. */
  getCandidates(): readonly BoundPod[];
  /** Returns no domain for a pod that does not match. */
  getDomains(boundPod: BoundPod): readonly string[];
}

/** Has no entry for an empty domain. */
export type PodsByDomain = ReadonlyMap<string, ReadonlySet<Pod>>;

interface QueryResult {
  pods: Map<string, Set<Pod>>;
  /** The number of candidates that were read to compute it. */
  candidateCount: number;
  /** The number of `changes` that it includes. */
  appliedChangeCount: number;
}

/** A result with fewer candidates is recomputed for each query. */
const MIN_CACHED_CANDIDATE_COUNT = 16;

function applyChange({ pods }: QueryResult, query: DomainQuery, boundPod: BoundPod, isAdded: boolean): void {
  for (const domain of query.getDomains(boundPod)) {
    const domainPods = pods.get(domain) ?? new Set();
    if (isAdded) pods.set(domain, domainPods.add(boundPod.pod));
    else if (domainPods.delete(boundPod.pod) && domainPods.size === 0) pods.delete(domain);
  }
}

/** Updates cached results incrementally, so that placing each of n replicas does not read all n. */
export class TopologyIndex {
  private readonly results = new Map<string, QueryResult>();
  private readonly changes: { boundPod: BoundPod; isAdded: boolean }[] = [];

  recordChange(boundPod: BoundPod, isAdded: boolean): void {
    if (this.results.size > 0) this.changes.push({ boundPod, isAdded });
  }

  /** The result is valid until the next change. */
  runQuery(query: DomainQuery): PodsByDomain {
    const getKey = (): string => JSON.stringify(query.getCacheKey());
    const cached = this.results.size > 0 ? this.results.get(getKey()) : undefined;
    if (cached && this.changes.length - cached.appliedChangeCount <= cached.candidateCount) {
      for (const { boundPod, isAdded } of this.changes.slice(cached.appliedChangeCount))
        applyChange(cached, query, boundPod, isAdded);
      cached.appliedChangeCount = this.changes.length;
      return cached.pods;
    }
    const candidates = query.getCandidates();
    const result: QueryResult = {
      pods: new Map(),
      candidateCount: candidates.length,
      appliedChangeCount: this.changes.length,
    };
    for (const boundPod of candidates) applyChange(result, query, boundPod, true);
    if (result.candidateCount >= MIN_CACHED_CANDIDATE_COUNT) this.results.set(getKey(), result);
    return result.pods;
  }
}

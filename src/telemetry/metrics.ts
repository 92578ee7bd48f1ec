import { Counter, collectDefaultMetrics, Gauge, Histogram, Registry } from 'prom-client';
import type { Blocker } from '../../machines/blocker.ts';
import type { RolloutEvent } from '../../machines/events.ts';
import { NODE_PHASES, type NodePhase, type RolloutState } from '../../machines/phases.ts';

/** The fields of a rollout's status that gauges are computed from. */
interface RolloutMetricsSnapshot {
  name: string;
  state: RolloutState;
  createdAt: string;
  startedAt?: string;
  progressedAt?: string;
  secondsLeft?: number;
  nodes: { phase: NodePhase }[];
  spares: unknown[];
  blockers: Blocker[];
  waits: Blocker[];
}

export interface ClusterMetricsSnapshot {
  name: string;
  reachable: boolean;
  /** Whether this replica is the leader or a candidate for this cluster. */
  hasLeaderElector: boolean;
  counts: Record<RolloutState, number>;
  /** Sorted by priority. Only the first `MAX_ROLLOUTS_PER_CLUSTER` are exported. */
  unfinished: RolloutMetricsSnapshot[];
}

export interface MetricsSnapshot {
  redisUp: boolean;
  clusters: ClusterMetricsSnapshot[];
}

export const MAX_ROLLOUTS_PER_CLUSTER = 10;
export const MAX_WORKLOADS_PER_ROLLOUT = 20;
const OVERFLOW_LABEL = '(other)';

/** Gauges derive from the rollout records, so all replicas agree. Counters increase only on the leader. */
export class Metrics {
  private readonly registry = new Registry();
  private readonly gauges: Gauge[] = [];
  private readonly redisUp = this.createGauge('redis_up', 'Whether this replica is connected to Redis.');
  private readonly clusterUp = this.createGauge(
    'cluster_up',
    "Whether this replica can watch the cluster's records.",
    'cluster',
  );
  private readonly hasLeaderElector = this.createGauge(
    'cluster_attended',
    'Whether this replica leads or stands by.',
    'cluster',
  );
  private readonly rollouts = this.createGauge('rollouts', 'Rollouts in each state.', 'cluster', 'state');
  private readonly state = this.createRolloutGauge(
    'rollout_state',
    '1 for the state of an unfinished rollout.',
    'state',
  );
  private readonly nodes = this.createRolloutGauge('nodes', 'Nodes in each phase.', 'phase');
  private readonly spares = this.createRolloutGauge(
    'spare_machines',
    'Surge machines that have not yet replaced a node.',
  );
  private readonly secondsLeft = this.createRolloutGauge('rollout_remaining_seconds', 'The estimated time to finish.');
  private readonly progress = this.createRolloutGauge(
    'last_progress_timestamp_seconds',
    'Time of the last pod or node progress.',
  );
  private readonly blockers = this.createRolloutGauge('blockers', 'Open blockers.', 'reason', 'namespace', 'workload');
  private readonly waits = this.createRolloutGauge('waits', 'Ordinary waits, which end by themselves.', 'reason');
  private readonly evictions = this.createCounter(
    'evictions_total',
    'Evictions, accepted or by rejection reason.',
    'result',
  );
  private readonly machines = this.createCounter(
    'machines_total',
    'Machines launched, verified and terminated.',
    'event',
  );
  private readonly handovers = this.createCounter('handovers_total', 'Handovers started and undone.', 'event');
  private readonly requests = new Histogram({
    name: 'noderoll_http_request_duration_seconds',
    help: 'Time to answer a request.',
    labelNames: ['method', 'route', 'status'],
    buckets: [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10],
    registers: [this.registry],
  });
  readonly contentType = this.registry.contentType;
  private readonly getSnapshot: () => MetricsSnapshot;

  constructor(getSnapshot: () => MetricsSnapshot) {
    this.getSnapshot = getSnapshot;
    collectDefaultMetrics({ register: this.registry, prefix: 'noderoll_' });
    // promtool's lint rejects these gauges for their `_total` suffix.
    for (const kind of ['handles', 'requests', 'resources']) {
      this.registry.removeSingleMetric(`noderoll_nodejs_active_${kind}_total`);
    }
  }

  countEvent(cluster: string, event: RolloutEvent): void {
    const [subject, outcome = ''] = event.type.split('-');
    if (event.type === 'pod-evicted') this.evictions.inc({ cluster, result: 'accepted' });
    if (event.type === 'eviction-refused') this.evictions.inc({ cluster, result: event.cause });
    if (subject === 'machine') this.machines.inc({ cluster, event: outcome });
    if (subject === 'handover') this.handovers.inc({ cluster, event: outcome });
  }

  /** @param route The route pattern, not the request path, which has unbounded cardinality. */
  timeRequest(method: string, route: string, status: number, seconds: number): void {
    this.requests.observe({ method, route, status }, seconds);
  }

  renderText(): Promise<string> {
    const { redisUp, clusters } = this.getSnapshot();
    for (const gauge of this.gauges) gauge.reset();
    this.redisUp.set(Number(redisUp));
    for (const { name: cluster, reachable, hasLeaderElector, counts, unfinished } of clusters) {
      this.clusterUp.set({ cluster }, Number(reachable));
      this.hasLeaderElector.set({ cluster }, Number(hasLeaderElector));
      // Initialize to 0: `increase()` misses the first sample of a series.
      this.evictions.inc({ cluster, result: 'accepted' }, 0);
      for (const [state, count] of Object.entries(counts)) this.rollouts.set({ cluster, state }, count);
      for (const status of unfinished.slice(0, MAX_ROLLOUTS_PER_CLUSTER)) this.setRolloutGauges(cluster, status);
    }
    return this.registry.metrics();
  }

  private setRolloutGauges(cluster: string, status: RolloutMetricsSnapshot): void {
    const labels = { cluster, rollout: status.name };
    this.state.set({ ...labels, state: status.state }, 1);
    for (const phase of NODE_PHASES) {
      this.nodes.set({ ...labels, phase }, status.nodes.filter((node) => node.phase === phase).length);
    }
    this.spares.set(labels, status.spares.length);
    if (status.secondsLeft !== undefined) this.secondsLeft.set(labels, status.secondsLeft);
    this.progress.set(labels, Date.parse(status.progressedAt ?? status.startedAt ?? status.createdAt) / 1000);
    for (const { reason } of status.waits) this.waits.inc({ ...labels, reason });
    const workloads = [...new Set(status.blockers.map(getBlockerSubject))].filter(Boolean);
    const labelledSubjects = new Set(['', ...workloads.slice(0, MAX_WORKLOADS_PER_ROLLOUT)]);
    for (const blocker of status.blockers) {
      const subject = getBlockerSubject(blocker);
      const [namespace = '', workload = ''] = labelledSubjects.has(subject)
        ? subject.split('/')
        : [OVERFLOW_LABEL, OVERFLOW_LABEL];
      this.blockers.inc({ ...labels, reason: blocker.reason, namespace, workload });
    }
  }

  private createGauge(name: string, help: string, ...labelNames: string[]): Gauge {
    const gauge = new Gauge({ name: `noderoll_${name}`, help, labelNames, registers: [this.registry] });
    this.gauges.push(gauge);
    return gauge;
  }

  private createRolloutGauge(name: string, help: string, ...labelNames: string[]): Gauge {
    return this.createGauge(name, help, 'cluster', 'rollout', ...labelNames);
  }

  private createCounter(name: string, help: string, label: string): Counter {
    return new Counter({ name: `noderoll_${name}`, help, labelNames: ['cluster', label], registers: [this.registry] });
  }
}

/** Returns the workload, or else the pod's namespace. Pod names would have unbounded cardinality. */
function getBlockerSubject({ workload, pod }: Blocker): string {
  return workload ?? pod?.split('/')[0] ?? '';
}

import { parseArgs } from 'node:util';
import { z } from 'zod';
import { parseRollout } from '../src/control/parse-rollout.ts';
import type { Snapshot } from '../src/model/snapshot.ts';
import type { RolloutSpec } from '../src/model/spec.ts';
import { buildTestSnapshot, createRawNode, createRawPod, type RawCluster } from '../test/support/snapshot.ts';
import { createShapeInput, planSnapshot, ROLLOUT, SHAPES } from './planning-shapes.ts';

const MAX_RATIO = 15;
const PODS_PER_NODE = 30;
/** Assigned to workloads round-robin. One in ten is a StatefulSet, and one in three has a PDB. */
const REPLICA_COUNTS = [1, 2, 3, 3, 5, 2, 10, 1, 40, 3, 200];

const { values } = parseArgs({
  options: {
    nodes: { type: 'string', default: '5000' },
    runs: { type: 'string', default: '3' },
    shape: { type: 'string', multiple: true },
    'no-surge': { type: 'boolean', default: false },
  },
});
const countSchema = z.coerce.number().int().positive();
const { nodes, runs } = z.object({ nodes: countSchema.min(100), runs: countSchema }).parse(values);
const mixedSpec = parseRollout({ ...ROLLOUT, ...(values['no-surge'] && { maxSurge: 0, maxUnavailable: '2%' }) });
const shapeNames = ['mixed', ...Object.keys(SHAPES)];
const selectedShapes = z.array(z.enum(shapeNames)).default(shapeNames).parse(values.shape);

function createMixedCluster(nodeCount: number): RawCluster {
  const createList = (): object[] => [];
  const controllers = { deployments: createList(), replicasets: createList(), statefulsets: createList() };
  const cluster = {
    nodes: createList(),
    pods: createList(),
    services: createList(),
    poddisruptionbudgets: createList(),
    ...controllers,
  };
  for (let index = 0; index < nodeCount; index++)
    cluster.nodes.push(createRawNode(`node-${index}`, { zone: `zone-${index % 3}`, labels: { pool: 'large' } }));
  for (let index = 0; cluster.pods.length < nodeCount * PODS_PER_NODE; index++) {
    const replicas = Math.min(
      REPLICA_COUNTS[index % REPLICA_COUNTS.length] ?? 1,
      nodeCount * PODS_PER_NODE - cluster.pods.length,
    );
    const [app, namespace] = [`app-${index}`, `team-${index % 50}`];
    const createMetadata = (name: string): object => ({ name, namespace, uid: name });
    const createOwnerMetadata = (kind: string, name: string): object => ({
      ownerReferences: [{ apiVersion: 'apps/v1', kind, name, uid: name, controller: true }],
    });
    const isStateful = index % 10 === 0 && replicas > 1;
    const strategy = { type: 'RollingUpdate', rollingUpdate: { maxSurge: '25%' } };
    cluster[isStateful ? 'statefulsets' : 'deployments'].push({
      metadata: createMetadata(app),
      spec: { replicas, strategy },
    });
    if (!isStateful)
      cluster.replicasets.push({
        metadata: { ...createMetadata(`${app}-1`), ...createOwnerMetadata('Deployment', app) },
        spec: { replicas },
      });
    cluster.services.push({ metadata: createMetadata(app), spec: { selector: { app } } });
    if (index % 3 === 0) {
      cluster.poddisruptionbudgets.push({
        metadata: createMetadata(app),
        spec: { selector: { matchLabels: { app } }, maxUnavailable: 1 },
        status: {
          disruptionsAllowed: 1,
          currentHealthy: replicas,
          desiredHealthy: replicas - 1,
          expectedPods: replicas,
        },
      });
    }
    const metadata = isStateful
      ? createOwnerMetadata('StatefulSet', app)
      : createOwnerMetadata('ReplicaSet', `${app}-1`);
    const pod = { namespace, metadata, labels: { app, 'pod-template-hash': '1' }, requests: { cpu: '100m' } };
    for (let replica = 0; replica < replicas; replica++)
      cluster.pods.push(
        createRawPod(`${app}-${replica}`, { ...pod, nodeName: `node-${cluster.pods.length % nodeCount}` }),
      );
  }
  return cluster;
}

/** Each snapshot is fresh, so building its indexes counts. It measures CPU time, which other processes affect less. */
function measurePlanMs(snapshot: Snapshot, spec: RolloutSpec): number {
  const start = process.threadCpuUsage();
  const plan = planSnapshot(snapshot, spec);
  const { user, system } = process.threadCpuUsage(start);
  const deferred = plan.nodes.find(({ held }) => held);
  if (deferred) throw new Error(`The plan defers node ${deferred.name}: ${plan.blockers[0]?.message}`);
  if (plan.nodes.length === 0) throw new Error('The plan has no nodes.');
  return (user + system) / 1000;
}

function measureMedianMs(shapeName: string, nodeCount: number): number {
  const shape = SHAPES[shapeName];
  const { cluster, spec } = shape
    ? createShapeInput(shape, nodeCount)
    : { cluster: createMixedCluster(nodeCount), spec: mixedSpec };
  const durationsMs = Array.from({ length: runs }, () =>
    measurePlanMs(buildTestSnapshot(cluster), structuredClone(spec)),
  );
  return durationsMs.sort((a, b) => a - b)[Math.floor(runs / 2)] ?? 0;
}

const smallNodeCount = Math.round(nodes / 10);
console.log(
  `Median CPU time of ${runs} runs for ${smallNodeCount} and ${nodes} nodes. The ratio limit is ${MAX_RATIO}.`,
);
for (const shapeName of selectedShapes) {
  // Code that is not yet compiled would slow the small case, and so lower the ratio.
  measureMedianMs(shapeName, smallNodeCount);
  const [smallMs, largeMs] = [measureMedianMs(shapeName, smallNodeCount), measureMedianMs(shapeName, nodes)];
  const ratio = largeMs / smallMs;
  console.log(`${shapeName}: ${Math.round(smallMs)} ms, ${Math.round(largeMs)} ms, ratio ${ratio.toFixed(1)}`);
  if (ratio > MAX_RATIO) process.exitCode = 1;
}

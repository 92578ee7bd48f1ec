import type { V1NodeSelectorTerm } from '@kubernetes/client-node';
import type { Volume } from '../model/kinds.ts';
import type { Node } from '../model/node.ts';
import type { Pod } from '../model/pod.ts';
import { getPodVolumes } from '../model/snapshot.ts';
import { ZONE } from '../model/well-known-keys.ts';
import { findUnmetTerms } from './node-selector.ts';
import type { Overlay } from './overlay.ts';
import type { Predicate } from './predicate.ts';

const REGION = 'topology.kubernetes.io/region';

/** The topology labels of a volume that predates node affinity, each with its fallback node label. */
const TOPOLOGY_LABELS = Object.entries({
  [ZONE]: ZONE,
  [REGION]: REGION,
  'failure-domain.beta.kubernetes.io/zone': ZONE,
  'failure-domain.beta.kubernetes.io/region': REGION,
});

/** Such as kubernetes.io/hostname, topology.topolvm.io/node and openebs.io/nodename. */
const PER_NODE_KEY = /(^|[/._-])(host|node|instance|machine)[._-]?(name|id|uu?id)?$/i;

function selectsSpecificNodes({ matchExpressions = [], matchFields = [] }: V1NodeSelectorTerm): boolean {
  return (
    matchFields.some(({ operator }) => operator === 'In') ||
    // A flag such as storage-node=true names a class of nodes.
    matchExpressions.some(
      ({ key, operator, values }) => operator === 'In' && PER_NODE_KEY.test(key) && values?.[0] !== 'true',
    )
  );
}

/** Whether the volume's data is stored on specific machines, and is lost with them. */
export function isTiedToNode({ onHost, nodeAffinity }: Volume): boolean {
  return onHost || nodeAffinity?.nodeSelectorTerms.some(selectsSpecificNodes) === true;
}

function findUnmetTopologyLabel(volume: Volume, node: Node): string | undefined {
  // kube-scheduler treats a node without any of these labels as part of a single-zone cluster.
  if (!TOPOLOGY_LABELS.some(([key]) => key in node.labels)) return undefined;
  for (const [key, fallbackKey] of TOPOLOGY_LABELS) {
    const values = volume.labels[key]?.split('__');
    if (values && !values.includes(node.labels[key] ?? node.labels[fallbackKey] ?? '')) return `${key} in (${values})`;
  }
  return undefined;
}

const byClaim = (pod: Pod): string[] => pod.claims.map((claim) => `${pod.namespace}/${claim}`);

function getClaimFailure(name: string, namespace: string, cluster: Overlay): string | undefined {
  const path = `${namespace}/${name}`;
  const claim = cluster.snapshot.persistentvolumeclaims.getByName(name, namespace);
  if (!claim) return `claim ${path} does not exist`;
  if (claim.deletedAt !== undefined) return `claim ${path} is being deleted`;
  // The provisioner decides where an unbound claim's volume is created, so no node is assumed feasible.
  if (!cluster.snapshot.persistentvolumes.getByName(claim.volumeName ?? '')) return `claim ${path} has no volume`;
  const [user] = claim.accessModes.includes('ReadWriteOncePod') ? cluster.getBoundPodsByIndex(byClaim, path) : [];
  return user && `claim ${path} is ReadWriteOncePod, and ${user.pod.name} uses it`;
}

export const volumePredicate: Predicate = (pod, cluster) => {
  if (pod.claims.length === 0) return undefined;
  for (const claim of pod.claims) {
    const message = getClaimFailure(claim, pod.namespace, cluster);
    if (message) return () => ({ rule: 'volume', message });
  }
  const volumes = getPodVolumes(cluster.snapshot, pod);
  return (node) => {
    for (const volume of volumes) {
      const unmet =
        (volume.nodeAffinity && findUnmetTerms(volume.nodeAffinity, node)) ?? findUnmetTopologyLabel(volume, node);
      if (unmet)
        return {
          rule: 'volume',
          message: `node affinity conflict with volume ${volume.name}, which requires ${unmet}`,
        };
    }
    return undefined;
  };
};

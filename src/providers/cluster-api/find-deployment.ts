import type { V1APIGroup, V1Node } from '@kubernetes/client-node';
import { type Api, ignoreNotFound } from '../../cluster/api.ts';
import { InputError } from '../../model/errors.ts';
import type { ProviderContext } from '../provider.ts';
import { API_GROUP, type DeploymentRef, getCollectionPath } from './deployment.ts';
import { type CapiMachine, getControllerRef, type MachineSet } from './objects.ts';

const KNOWN_VERSIONS = ['v1beta2', 'v1beta1'];
const WRONG_CLUSTER_FIX = "Set provider.context to the management cluster's kubeconfig context.";

async function getServedVersion(management: Api): Promise<string> {
  const group = await ignoreNotFound(management.get<V1APIGroup>(`/apis/${API_GROUP}`));
  const served = KNOWN_VERSIONS.find((known) => group?.versions.some(({ version }) => version === known));
  if (served) return served;
  const problem = `The context ${management.connection.context} does not serve ${API_GROUP} ${KNOWN_VERSIONS.join(' or ')}.`;
  throw new InputError(`${problem} ${WRONG_CLUSTER_FIX}`, 'provider.context');
}

/** Reads the Cluster's namespace and name from the annotations that Cluster API sets on each Node. */
async function getClusterRef({ api, getPoolNodes }: ProviderContext): Promise<{ namespace: string; cluster: string }> {
  for (const { name } of getPoolNodes().slice(0, 20)) {
    const annotations = (await ignoreNotFound(api.get<V1Node>(`/api/v1/nodes/${name}`)))?.metadata?.annotations ?? {};
    const [namespace, cluster] = [
      annotations[`${API_GROUP}/cluster-namespace`],
      annotations[`${API_GROUP}/cluster-name`],
    ];
    if (namespace && cluster) return { namespace, cluster };
  }
  throw new InputError(
    `The selected nodes lack the annotation ${API_GROUP}/cluster-name: Cluster API did not create them.`,
    'provider.type',
  );
}

/** Returns the MachineDeployment that owns the selected nodes. */
export async function findDeployment(
  management: Api,
  context: ProviderContext,
  requestedName: string | undefined,
): Promise<DeploymentRef> {
  const [apiVersion, { namespace, cluster }] = await Promise.all([
    getServedVersion(management),
    getClusterRef(context),
  ]);
  const query = { labelSelector: `${API_GROUP}/cluster-name=${cluster}` };
  const [machines, sets] = await Promise.all([
    management.list<CapiMachine>(getCollectionPath({ apiVersion, namespace }, 'machines'), query),
    management.list<MachineSet>(getCollectionPath({ apiVersion, namespace }, 'machinesets'), query),
  ]);
  const selected = new Set(context.getPoolNodes().flatMap(({ providerID }) => providerID?.toLowerCase() ?? []));
  const selectedMachines = machines.filter(({ spec }) => selected.has(spec.providerID?.toLowerCase() ?? ''));
  const owners = new Set(selectedMachines.map((machine) => getControllerRef(machine)?.uid));
  const found = new Set(
    sets.filter(({ metadata }) => owners.has(metadata.uid)).flatMap((set) => getControllerRef(set)?.name ?? []),
  );
  const [name, secondMatch] = [...found].filter(
    (candidate) => requestedName === undefined || candidate === requestedName,
  );
  if (name && !secondMatch) return { apiVersion, namespace, name };
  const names = [...found].join(', ');
  if (secondMatch) {
    const fix = 'Narrow nodes.selector, or add one entry per MachineDeployment under pools.';
    throw new InputError(`The selected nodes belong to several MachineDeployments: ${names}. ${fix}`, 'nodes.selector');
  }
  if (names)
    throw new InputError(
      `The selected nodes belong to ${names}, not to ${requestedName}.`,
      'provider.machineDeployment',
    );
  if (selectedMachines[0]) {
    const owner = getControllerRef(selectedMachines[0])?.kind ?? 'no controller';
    throw new InputError(
      `The selected nodes' Machines belong to ${owner}, not to a MachineDeployment.`,
      'nodes.selector',
    );
  }
  throw new InputError(`No Machine in ${namespace} matches a selected node. ${WRONG_CLUSTER_FIX}`, 'provider.context');
}

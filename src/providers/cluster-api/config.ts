import { z } from 'zod';

export const clusterApiConfig = z
  .strictObject({
    type: z.literal('cluster-api'),
    context: z
      .string()
      .min(1)
      .optional()
      .describe("The management cluster's context, in the same kubeconfig. Default: the rolled cluster."),
    machineDeployment: z
      .string()
      .regex(/^[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?$/, 'must be the name of a MachineDeployment')
      .optional()
      .describe("The MachineDeployment. Default: the selected nodes' own."),
    syncSuspended: z
      .boolean()
      .default(false)
      .describe('Declares that Argo CD or Flux will not revert `replicas` during the rollout.'),
  })
  .describe('Replaces the Machines of one Cluster API MachineDeployment with those of its current template.');

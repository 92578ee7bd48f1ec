import { z } from 'zod';
import { cloudEndpoint } from '../shared/endpoint.ts';

/** The settings that `aws` and `eks` share. */
export const accountFields = {
  region: z
    .string()
    .trim()
    .toLowerCase()
    .regex(/^[a-z]+(-[a-z]+)+-\d+$/, 'must be a region, such as eu-west-1')
    .optional()
    .describe("Default: the nodes' region."),
  profile: z.string().min(1).optional().describe("The AWS profile. Default: the SDK's credential chain."),
  endpoint: cloudEndpoint.optional().describe('One address for every AWS call, such as a proxy.'),
  raiseMaxSize: z
    .boolean()
    .default(false)
    .describe("Raise the group's maximum size for surge machines, and restore it afterwards."),
};

export const awsConfig = z
  .strictObject({
    type: z.literal('aws'),
    group: z.string().min(1).max(255).optional().describe("The Auto Scaling group. Default: the selected nodes' own."),
    ...accountFields,
  })
  .describe('Replaces the instances of one Auto Scaling group with those of its current launch template.');

export type AwsConfig = z.output<typeof awsConfig>;
export type AccountConfig = Omit<AwsConfig, 'type' | 'group'>;

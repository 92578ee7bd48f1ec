import type { Node } from '../../model/node.ts';

const PROVIDER_ID = /^aws:\/\/[^/]*\/(?:([^/]*)\/)?(i-[0-9a-f]+)$/i;

export function formatProviderId(zone: string | undefined, instanceId: string): string {
  return `aws:///${zone}/${instanceId}`;
}

export function getInstanceId({ providerID }: Pick<Node, 'providerID'>): string | undefined {
  return PROVIDER_ID.exec(providerID ?? '')?.[2]?.toLowerCase();
}

/** A zone name starts with its region name. This includes Local Zones such as us-west-2-lax-1a. */
export function getRegion({ providerID }: Pick<Node, 'providerID'>): string | undefined {
  return /^[a-z]+(?:-[a-z]+)+-\d+/.exec(PROVIDER_ID.exec(providerID ?? '')?.[1] ?? '')?.[0];
}

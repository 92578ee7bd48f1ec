import type { SchedulingConstraints } from '../model/pod.ts';
import type { Predicate } from './predicate.ts';

type HostPort = SchedulingConstraints['hostPorts'][number];

const WILDCARD_ADDRESS = '0.0.0.0';

const isPortConflict = (a: HostPort, b: HostPort): boolean =>
  a.port === b.port &&
  a.protocol === b.protocol &&
  (a.ip === b.ip || a.ip === WILDCARD_ADDRESS || b.ip === WILDCARD_ADDRESS);

export const hostPortPredicate: Predicate = ({ constraints: { hostPorts } }, cluster) => {
  if (hostPorts.length === 0) return undefined;
  return (node) => {
    const used = cluster.getLoad(node.name).hostPorts;
    const conflictingPort = hostPorts.find((port) => used.some((other) => isPortConflict(port, other)));
    return (
      conflictingPort && {
        rule: 'host-port',
        message: `host port ${conflictingPort.port}/${conflictingPort.protocol} is taken`,
      }
    );
  };
};

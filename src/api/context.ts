import type {
  FastifyBaseLogger,
  FastifyInstance,
  RawReplyDefaultExpression,
  RawRequestDefaultExpression,
  RawServerDefault,
} from 'fastify';
import type { ZodTypeProvider } from 'fastify-type-provider-zod';
import type { Logger } from 'pino';
import type { Access, Caller } from '../service/access.ts';
import type { ServiceConfig } from '../service/config.ts';
import type { EventLog } from '../service/event-log.ts';
import type { Fleet } from '../service/fleet.ts';
import type { RolloutService } from '../service/rollout-service.ts';
import type { Metrics } from '../telemetry/metrics.ts';
import type { AuditEntry } from './schemas.ts';

/** The dependencies of the routes. */
export interface Services {
  access: Access;
  rolloutService: RolloutService;
  fleet: Fleet;
  eventLog: EventLog;
  metrics: Metrics;
  limits: ServiceConfig['limits'];
  log: Logger;
  now(): number;
  getReadiness(): { ready: boolean; redis: boolean };
}

export type App = FastifyInstance<
  RawServerDefault,
  RawRequestDefaultExpression,
  RawReplyDefaultExpression,
  FastifyBaseLogger,
  ZodTypeProvider
>;

declare module 'fastify' {
  interface FastifyRequest {
    /** Set on every authenticated route. */
    caller: Caller;
    /** The target of the request, for the audit entry. */
    subject?: Pick<AuditEntry, 'cluster' | 'rollout' | 'node'>;
  }
  interface FastifyContextConfig {
    /** The action name in the audit entry. A route that sets it requires the `operator` role. */
    action?: string;
  }
}

import type { Condition } from '../../machines/blocker.ts';
import type { Command } from './state.ts';

export function createSkippedCondition(node: string): Condition {
  return {
    reason: 'skipped',
    node,
    message: `${node} was skipped.`,
    fix: 'To include the node, run noderoll retry or noderoll run again.',
  };
}

export function createUnknownCommandCondition({ type }: Command): Condition {
  return {
    reason: 'unknown-command',
    message: `The stored command ${JSON.stringify(`${type}`.slice(0, 64))} is unknown to this version of noderoll, and is refused.`,
    fix: 'Upgrade noderoll, and send the command again.',
  };
}

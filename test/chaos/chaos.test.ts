import { test } from 'vitest';
import { useSandbox } from '../support/index.ts';
import { runScenario } from './run-scenario.ts';
import { SCENARIOS } from './scenarios.ts';

const open = useSandbox();

/** One or two scenarios of each fault category. `npm run chaos` runs them all. */
const SMOKE_SCENARIOS = [
  'SIGKILL after launch, then rerun',
  'SIGKILL before reattach, then abort',
  'SIGKILL after terminate, then abort',
  'Redis flushed repeatedly',
  'a write of the record that is applied late',
  'a detach whose reply is lost behind stalled watches, then abort',
  'provider replies lost, and an abort',
  'a leader suspended past its Lease, and continued after an abort',
];

test.each(SMOKE_SCENARIOS)('every invariant holds under this fault: %s', (name) =>
  runScenario(SCENARIOS.findIndex((scenario) => scenario.name === name) + 1, open),
);

import { expect, test } from 'vitest';
import type { SimulationEvent } from '../../src/simulator/environment.ts';
import type { Simulation } from '../../src/simulator/simulation.ts';
import type { RunOptions } from './run-scenario.ts';
import { runScenario } from './run-scenario.ts';
import type { Scenario, ScenarioWorkload } from './scenario.ts';

const APP: ScenarioWorkload = {
  name: 'app',
  kind: 'Deployment',
  replicas: 2,
  cpuMillicores: 100,
  startDuration: [2000, 3000],
  stopDuration: [200, 500],
};

const SCENARIO: Scenario = {
  mode: 'replace',
  nodeCount: 2,
  zones: ['a'],
  nodeMillicores: 4000,
  bootDuration: [20_000, 25_000],
  shutdownDuration: [5000, 6000],
  workloads: [APP],
  maxParallel: 1,
  maxSurge: 2,
  maxUnavailable: 0,
  canaryNodeCount: 0,
  soakSeconds: 0,
};

/** Resolves to the situations that the rollout reached. */
async function runScript(fields: Partial<Scenario>, setUp: RunOptions['setUp']): Promise<Set<string>> {
  const scenario = { ...SCENARIO, ...fields };
  const { violations, situations } = await runScenario({ seed: 1, scenario, hasFaults: false, setUp });
  expect(violations).toEqual([]);
  return situations;
}

/** Runs `callback` once, just after the first event that `matches` has been applied. */
function runAfterEvent(
  simulation: Simulation<unknown>,
  matches: (event: SimulationEvent) => boolean,
  callback: () => void,
): void {
  let hasMatched = false;
  simulation.listeners.push((event) => {
    if (hasMatched || !matches(event)) return;
    hasMatched = true;
    simulation.clock.schedule(0, callback);
  });
}

test('a leader that starts during the soak waits for the rest of it', async () => {
  const situations = await runScript({ canaryNodeCount: 1, soakSeconds: 30 }, (simulation) =>
    runAfterEvent(
      simulation,
      ({ type }) => type === 'pod-ready',
      () => {
        simulation.killLeader();
        simulation.clock.schedule(1000, () => simulation.startLeader());
      },
    ),
  );
  expect(situations).toContain('termination after a soak');
});

test.each([
  ['is empty', 2],
  ['has pods', 4],
])('a retry replaces a failed machine that has replaced a node and %s', async (_, replicas) => {
  const agent: ScenarioWorkload = { ...APP, name: 'agent', kind: 'DaemonSet' };
  const situations = await runScript({ workloads: [APP, agent] }, (simulation) => {
    const { server, workloadControllers } = simulation;
    runAfterEvent(
      simulation,
      (event) => event.type === 'rollout-event' && 'state' in event.payload && event.payload.state === 'stopped',
      () => workloadControllers.scaleWorkload(server.workloads.at(-1)!, replicas),
    );
    server.podListeners.push((pod) => {
      if (pod.workload.name === 'agent' && pod.node?.name === 'node-3') pod.failure = 'readiness-probe';
    });
  });
  expect([...situations]).toEqual(expect.arrayContaining(['stopped', 'replace done']));
});

test('an abort waits for its surge machines to terminate, although listing them fails', async () => {
  const situations = await runScript({}, (simulation, faults) => {
    let failsUntil = 0;
    simulation.injectFault = ({ operation }) =>
      operation === 'listInventory' && simulation.clock.now() < failsUntil ? 'server-error' : undefined;
    runAfterEvent(
      simulation,
      ({ type }) => type === 'machine-launched',
      () => {
        failsUntil = simulation.clock.now() + 20_000;
        faults.sendCommand({ type: 'abort' });
      },
    );
  });
  expect(situations).toContain('replace aborted');
});

test('an eviction that a webhook rejected does not block a rollback', async () => {
  const workloads: ScenarioWorkload[] = [{ ...APP, replicas: 3, pdb: { minAvailable: 2 } }];
  const situations = await runScript({ nodeCount: 3, workloads }, (simulation, faults) => {
    let evictionCount = 0;
    simulation.injectFault = ({ operation }) =>
      operation === 'evict' && ++evictionCount === 2 ? 'webhook-denied' : undefined;
    runAfterEvent(
      simulation,
      (event) => event.type === 'rollout-event' && event.payload.type === 'eviction-refused',
      () => faults.sendCommand({ type: 'rollback' }),
    );
  });
  expect(situations).toContain('rollback done');
});

import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Fault, Hook, ProviderCall } from '../../../sandbox/webhook-provider-server.ts';
import type { ChaosTestRun, HookPhase, Scenario } from '../test-run.ts';

const TIMEOUT_MS = 1000;

const MALFORMED: Fault[] = [
  { status: 200, body: '<html>Welcome</html>' },
  { status: 200, body: '{"instances": [{"id": "m-' },
  { status: 200, body: { instances: [{ id: 'm-1' }] } },
  { status: 200, body: null },
  { status: 502, body: 'Bad Gateway' },
];

type FaultHookFactory = (testRun: ChaosTestRun) => Partial<Record<HookPhase, Hook<ProviderCall>>>;

/** A provider failure before the first write is an input error, so injection starts after that write. */
function createProviderScenarios(name: string, createHooks: FaultHookFactory, timeout?: string): Scenario[] {
  const startRollout = async (testRun: ChaosTestRun) => {
    testRun.settings.provider = { type: 'webhook', url: testRun.sandbox.provider.url, timeout };
    const run = testRun.startCommand();
    await testRun.interceptWrite(run, 'after', 'record', undefined, 1);
    for (const [phase, hook] of Object.entries(createHooks(testRun)))
      testRun.addHook(phase as HookPhase, (call) => ('action' in call ? hook(call) : undefined));
    return run;
  };
  return [
    { name: `provider replies ${name}`, run: async (testRun) => testRun.expectDone(await startRollout(testRun)) },
    {
      name: `provider replies ${name}, and an abort`,
      async run(testRun) {
        const run = await startRollout(testRun);
        await testRun.interceptWrite(run, 'after', 'launch', () => run.kill('SIGTERM'));
        assert.equal((await run.done).status, 3);
        await testRun.expectAborted();
      },
    },
  ];
}

/** Replays stale list responses, and delivers launch and terminate requests a second time after a delay. */
const createReplayHooks: FaultHookFactory = ({ sandbox: { fleet }, random }) => {
  const listings: { at: number; instances: object[] }[] = [];
  const duplicateRequests: (() => unknown)[] = [];
  return {
    after({ action, id, body }) {
      if (random.nextBoolean(20)) duplicateRequests.shift()?.();
      if (action === 'launch') duplicateRequests.push(() => fleet.launch({ key: body.key, zone: body.zone }));
      if (action === 'terminate') duplicateRequests.push(() => fleet.terminate(id!));
      if (action !== 'list') return;
      const instances = fleet.list().map(({ id, providerID, zone, state, key, version }) => {
        return { id, providerID, zone, state, key, outdated: version !== fleet.target };
      });
      listings.push({ at: Date.now(), instances });
      const earlier = random.pickOne(listings.filter(({ at }) => at > Date.now() - 2000));
      return random.nextBoolean(50) ? { status: 200, body: { instances: earlier.instances } } : undefined;
    },
  };
};

export const PROVIDER_FAULTS: Scenario[] = [
  ...createProviderScenarios('lost', ({ random }) => ({
    before: () => (random.nextBoolean(15) ? 'drop' : undefined),
    after: ({ action }) => (random.nextBoolean(action === 'list' ? 15 : 50) ? 'drop' : undefined),
  })),
  ...createProviderScenarios(
    'slow',
    ({ random }) => ({
      before: () => sleep(random.nextBoolean(20) ? TIMEOUT_MS + 300 : random.nextInt(0, 200)),
      after: () => sleep(random.nextBoolean(10) ? TIMEOUT_MS : 0),
    }),
    `${TIMEOUT_MS}ms`,
  ),
  ...createProviderScenarios('malformed', ({ random }) => ({
    after: () => (random.nextBoolean(35) ? random.pickOne(MALFORMED) : undefined),
  })),
  ...createProviderScenarios('repeated', createReplayHooks),
];

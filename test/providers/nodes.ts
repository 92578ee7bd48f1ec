import { beforeEach, onTestFinished, vi } from 'vitest';
import { InputError } from '../../src/model/errors.ts';
import { toCachedNode } from '../../src/model/node.ts';
import type { CloudMachine, FakeCloud } from './conformance.ts';
import { ProviderHost } from './context.ts';

/** Derives Nodes from a fake cloud's machines, for providers that discover their pool from Nodes. */
export function createNodeContext(listLiveMachines: () => (CloudMachine & { name: string })[]) {
  const getNodes = () =>
    listLiveMachines().map(({ name, zone, labels, providerID }) =>
      toCachedNode({
        metadata: { name, labels: { 'topology.kubernetes.io/zone': zone, ...labels } },
        spec: { providerID },
      }),
    );
  return { getPoolNodes: getNodes, getAllNodes: getNodes };
}

/** Closes the fake cloud after the test, and returns helpers that start its provider with overridden settings. */
export async function useFakeCloud<S extends FakeCloud>(opening: Promise<S>) {
  const cloud = await opening;
  onTestFinished(async () => void (await cloud.close()));
  const start = async (settings: object = {}) => {
    const host = new ProviderHost({ ...cloud.config, ...settings }, cloud.context);
    const provider = await host.start();
    return { host, provider, resolvedTarget: await provider.resolveTarget() };
  };
  /** Returns the `InputError` message from target resolution or preflight, or `accepted` if there is none. */
  const getValidationError = (settings?: object) =>
    start(settings)
      .then(({ provider, resolvedTarget }) => provider.runPreflight?.(resolvedTarget, 1))
      .then(
        () => 'accepted',
        (error) => (error instanceof InputError ? error.message : Promise.reject(error)),
      );
  return { cloud, start, getValidationError };
}

/** Runs `performance.now` 20 times faster in this file's tests, so cached listings expire sooner. */
export function accelerateCacheExpiry() {
  beforeEach(() => {
    const now = performance.now.bind(performance);
    const spy = vi.spyOn(performance, 'now').mockImplementation(() => now() * 20);
    return () => spy.mockRestore();
  });
}

import { expect, test } from 'vitest';
import { getVersionSkewError, isAtTarget } from '../../src/model/version.ts';

test.each([
  ['v1.34.2', 'v1.34', true],
  ['v1.34.2', 'v1.34.2', true],
  ['v1.34.2-eks-473151a', 'v1.34.2', true],
  ['v1.34.2+k3s1', 'v1.34.2', true],
  ['v1.34.2', 'v1.3', false],
  ['v1.34.21', 'v1.34.2', false],
  ['v1.34.2+k3s11', 'v1.34.2+k3s1', false],
  ['', 'v1.34', false],
])('whether kubelet %j is at the target %s: %s', (kubelet, target, expected) => {
  expect(isAtTarget(kubelet, target)).toBe(expected);
});

test.each([
  ['v1.34.9', 'v1.34.0'],
  ['v1.31.0-eks-473151a', 'v1.34.1-gke.100'],
  ['v1.9.0', 'v1.10.0'],
  ['', 'v1.34.0'],
])('kubelet %j may run against the API server %s', (kubelet, server) => {
  expect(getVersionSkewError(kubelet, server)).toBeUndefined();
});

test.each([
  ['v1.35', 'v1.34.3', 'newer than the API server'],
  ['v1.30.9', 'v1.34.0', 'more than 3 minor versions behind'],
])('kubelet %s against %s is %s', (kubelet, server, messageFragment) => {
  expect(getVersionSkewError(kubelet, server)).toContain(messageFragment);
});

export { type ApiCall, startApiProxy, THROTTLED } from '../../sandbox/api-proxy.ts';
export { runNoderoll, runRolloutCli, startNoderoll, startRolloutCli } from '../../sandbox/command-line.ts';
export { getObjectName, isReady, type Manifest } from '../../sandbox/kinds.ts';
export * from '../../sandbox/manifests.ts';
export { type Sandbox, startSandbox } from '../../sandbox/sandbox.ts';
export { waitUntil } from '../../sandbox/wait-until.ts';
export { startAdmissionWebhook } from './admission-webhook.ts';
export { expectSafe, useSandbox } from './use-sandbox.ts';

import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, expect, test, vi } from 'vitest';
import { waitUntil } from '../../sandbox/wait-until.ts';
import { checkGate } from '../../src/gates/check.ts';
import { startHttpDouble } from '../service/http-double.ts';
import { createTempDirectory, startPrometheus } from '../service/programs.ts';

const runGate = (probe, context = {}) =>
  checkGate(
    { name: 'gate', at: 'beforeDrain', timeout: 20_000, ...probe },
    { rollout: 'workers', node: 'node-1', signal: new AbortController().signal, ...context },
  );
const failedResult = (message) => ({ passed: false, message: expect.stringMatching(message) });
afterEach(() => void vi.unstubAllEnvs());

test('a Prometheus gate passes only when a real Prometheus returns no series', async () => {
  const { url, stop } = await startPrometheus();
  const runQuery = (query, context?) => runGate({ prometheus: { url: `${url}/`, query } }, context);
  expect(await runQuery('ALERTS{severity="page"}')).toEqual({ passed: true });
  expect(await runQuery('absent(up{node="{{node}}", job="{{ rollout }}"})')).toEqual(
    failedResult(/1 series: {job="workers",node="node-1"}/),
  );
  expect(await runQuery('absent(up{node="{{node}}"})', { node: 'a"} or up{x="' })).toEqual(
    failedResult(/1 series: {node="a\\"} or/),
  );
  expect(await runQuery('up{node="{{node}}"}', { node: undefined })).toEqual(
    failedResult(/undefined at this gate point/),
  );
  expect(await runQuery('0')).toEqual(failedResult(/scalar/));
  expect(await runQuery('up{')).toEqual(failedResult(/rejected the query.*parse error/));
  expect(await runGate({ prometheus: { url: `${url}/wrong`, query: 'up' } })).toEqual(
    failedResult(/returned HTTP 404/),
  );
  await stop();
  expect((await runQuery('up')).passed).toBe(false);
});

test.each([
  ['a sign-in page', '<html>Sign in</html>', /no query result/],
  [
    'a partial response',
    '{"status":"success","warnings":["store down"],"data":{"resultType":"vector","result":[]}}',
    /store down/,
  ],
  ['a response over the size limit', ' '.repeat(5 * 2 ** 20), /larger than 4 MiB/],
])('a Prometheus gate fails on %s', async (_, body, message) => {
  const { url } = await startHttpDouble((response) => response.end(body));
  expect(await runGate({ prometheus: { url, query: 'up' } })).toEqual(failedResult(message));
});

const NON_COUNTER_INFO = 'PromQL info: metric might not be a counter, name does not end in _total: "errors" (1:6)';

async function checkResponse(fields: object) {
  const body = JSON.stringify({ status: 'success', data: { resultType: 'vector', result: [] }, ...fields });
  const { url } = await startHttpDouble((response) => response.end(body));
  return runGate({ prometheus: { url, query: 'rate(errors[5m]) > 0' } });
}

test.each([{ warnings: [NON_COUNTER_INFO] }, { infos: [NON_COUNTER_INFO] }, { isPartial: false }])(
  'a Prometheus gate passes on an empty result with %j',
  async (fields) => expect(await checkResponse(fields)).toEqual({ passed: true }),
);

test.each([
  [{ warnings: [NON_COUNTER_INFO, 'receive series: store down'] }, /incomplete: receive series: store down$/],
  [{ warnings: ['PromQL warning: bucket label "le" is missing'] }, /bucket label/],
  [{ warnings: [NON_COUNTER_INFO, '2 more annotations omitted'] }, /2 more annotations omitted/],
  [{ warnings: ['store failed: PromQL info: x'] }, /store failed/],
  [{ isPartial: true }, /isPartial/],
  [{ warnings: [NON_COUNTER_INFO], data: { resultType: 'vector', result: [{ metric: {} }] } }, /1 series/],
])('a Prometheus gate fails on %j', async (fields, message) => {
  expect(await checkResponse(fields)).toEqual(failedResult(message));
});

test('an HTTP gate sends its token and the node, and passes only on 2xx', async () => {
  vi.stubEnv('GATE_PROOF', 'open-sesame\n');
  let status = 204;
  const { url, requests } = await startHttpDouble((response) =>
    response.writeHead(status, { location: '/ok' }).end('open-sesame'),
  );
  const http = { url: `${url}/private-path?key=private-key`, tokenFrom: 'GATE_PROOF' };
  expect(await runGate({ http })).toEqual({ passed: true });
  expect(requests[0]!.headers).toMatchObject({ authorization: 'Bearer open-sesame', 'noderoll-node': 'node-1' });
  for (status of [302, 500])
    expect(await runGate({ http })).toEqual({ passed: false, message: `${url} returned HTTP ${status}.` });
  expect(requests).toHaveLength(3);
  vi.stubEnv('GATE_PROOF', '');
  expect(await runGate({ http })).toEqual(failedResult(/is not set/));
});

test('a gate fails on a timeout or an interruption', async () => {
  const { url } = await startHttpDouble(() => {});
  expect(await runGate({ http: { url }, timeout: 50 })).toEqual(failedResult(/timed out after 50ms/));
  expect((await runGate({ command: ['true'] }, { signal: AbortSignal.abort() })).passed).toBe(false);
});

test('a command gate receives its context, no shell and no noderoll credentials, and its output is redacted', async () => {
  vi.stubEnv('NODEROLL_API_TOKEN', 'admin-token');
  vi.stubEnv('DB_PASSWORD', 'hunter2hunter2');
  expect(await runGate({ command: ['test', '$UNSET', '!=', '$ALSO_UNSET'] })).toEqual({ passed: true });
  const script =
    'echo "$NODEROLL_ROLLOUT $NODEROLL_NODE $NODEROLL_GATE_POINT [$NODEROLL_API_TOKEN] $DB_PASSWORD db://u:p@h"; exit 4';
  expect(await runGate({ command: ['sh', '-c', script] })).toEqual({
    passed: false,
    message: 'sh exited with status 4: workers node-1 beforeDrain [] [hidden] db://[hidden]@h',
  });
  expect(await runGate({ command: ['./no-such-program'] })).toEqual(
    failedResult(/no-such-program exited with status 127/),
  );
});

test('an interrupted command is killed with its child processes', async () => {
  const file = join(createTempDirectory(), 'pid');
  const interrupt = new AbortController();
  const result = runGate(
    { command: ['sh', '-c', 'sleep 600 & echo $! > "$0"; wait', file] },
    { signal: interrupt.signal },
  );
  const pid = await waitUntil(() => existsSync(file) && Number(readFileSync(file, 'utf8')));
  interrupt.abort();
  expect(await result).toEqual(failedResult(/interrupted/));
  await vi.waitFor(() => expect(() => process.kill(pid, 0)).toThrow(), 20_000);
});

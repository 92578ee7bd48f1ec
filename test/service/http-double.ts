import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import { text } from 'node:stream/consumers';
import { onTestFinished } from 'vitest';
import { listen } from '../../sandbox/listen.ts';

type RequestHandler = (response: ServerResponse, request: IncomingMessage) => unknown;

/** Starts a loopback server that records its requests and closes when the test finishes. */
export async function startHttpDouble(handleRequest: RequestHandler = (response) => response.end()) {
  const requests: { url: string; headers: any; body: any }[] = [];
  const { port, close } = await listen(
    createServer(async (request, response) => {
      const body = await text(request);
      requests.push({ url: request.url!, headers: request.headers, body: body && JSON.parse(body) });
      handleRequest(response, request);
    }),
  );
  onTestFinished(close);
  return { url: `http://127.0.0.1:${port}`, requests, close };
}

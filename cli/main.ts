#!/usr/bin/env node
import { setFlagsFromString } from 'node:v8';
import { EXIT } from './exit.ts';
import { runProgram } from './program.ts';

// By default V8 lets the heap grow to four times its live size on large hosts, and watches allocate heavily.
setFlagsFromString('--heap-growing-percent=25');

// EPIPE, as in `noderoll run | head`, must not terminate a rollout.
for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {});

await runProgram(process.argv.slice(2));
await Promise.all(
  [process.stdout, process.stderr].map((stream) => new Promise((resolve) => stream.write('', resolve))),
);
process.exit(process.exitCode ?? EXIT.ok);

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { resolve } from 'node:path';
import { stripVTControlCharacters } from 'node:util';
import { type Sandbox, waitUntil } from '../support/index.ts';

/** Runs the built command line on a pseudo-terminal, through util-linux's `script`. */
export function runInTerminal(sandbox: Sandbox, args: string[]) {
  const quotedArgs = [process.execPath, resolve('dist/cli/main.js'), ...args].map((argument) => `'${argument}'`);
  const child = spawn('script', ['-qefc', `stty rows 30 cols 120; exec ${quotedArgs.join(' ')}`, '/dev/null'], {
    env: { PATH: process.env.PATH, HOME: process.env.HOME, TERM: 'xterm', KUBECONFIG: sandbox.kubeconfig },
  });
  sandbox.onStop(() => child.kill('SIGKILL'));
  let raw = '';
  child.stdout.setEncoding('utf8').on('data', (text) => {
    raw += text;
  });
  const text = () => stripVTControlCharacters(raw);
  return {
    raw: () => raw,
    text,
    type: (keys: string) => child.stdin.write(keys),
    waitForText: (pattern: RegExp) =>
      waitUntil(
        () => pattern.test(text()) || Promise.reject(`Terminal output:\n${text().slice(-3000)}`),
        `${pattern} on the terminal`,
      ),
    status: once(child, 'close').then(([status]) => status),
  };
}

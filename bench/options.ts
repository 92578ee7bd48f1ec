import { mkdirSync, writeFileSync } from 'node:fs';
import { availableParallelism, cpus, loadavg } from 'node:os';
import { join } from 'node:path';
import { InvalidArgumentError } from 'commander';

export function parsePositiveNumber(text: string): number {
  if (!(Number(text) > 0 && Number.isFinite(Number(text))))
    throw new InvalidArgumentError('Expected a number greater than 0.');
  return Number(text);
}

export function parseInteger(text: string): number {
  if (!/^[1-9]\d*$/.test(text)) throw new InvalidArgumentError('Expected an integer greater than 0.');
  return Number(text);
}

export function saveFile(directory: string, name: string, content: string): void {
  mkdirSync(directory, { recursive: true });
  writeFileSync(join(directory, name), content);
  console.error(`Wrote ${join(directory, name)}`);
}

export function saveResults(directory: string, name: string, results: object): void {
  const host = { cpu: cpus()[0]?.model, cores: availableParallelism(), load: loadavg(), node: process.version };
  saveFile(directory, name, JSON.stringify({ at: new Date().toISOString(), host, ...results }, null, 1));
}

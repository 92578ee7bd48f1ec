import { InputError } from '../../src/model/errors.ts';
import type { BackendOptions } from '../options.ts';
import type { Backend } from './backend.ts';

export async function withBackend<T>(options: BackendOptions, callback: (backend: Backend) => Promise<T>): Promise<T> {
  const backend = await openBackend(options);
  try {
    return await callback(backend);
  } finally {
    await backend.close();
  }
}

async function openBackend(options: BackendOptions): Promise<Backend> {
  const { server, cluster } = options;
  if (server) return (await import('./server.ts')).openServer({ server, cluster });
  if (cluster) throw new InputError('--cluster requires --server. To select a kubeconfig context, use --context.');
  return (await import('./cluster.ts')).openCluster(options);
}

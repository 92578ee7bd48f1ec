import { assertReachable, RedisUnreachableError } from './connection.ts';
import { startPrivateRedis } from './private-redis.ts';

export interface RedisHandle extends AsyncDisposable {
  url: string;
}

/** Throws if Redis is down, unless `allowOutage`. Without `redisUrl`, starts a private server, which disposal stops. */
export async function openRedis(redisUrl: string | undefined, { allowOutage = false } = {}): Promise<RedisHandle> {
  if (redisUrl === undefined) {
    const { url, stop } = await startPrivateRedis();
    return { url, [Symbol.asyncDispose]: stop };
  }
  await assertReachable(redisUrl).catch((error) => {
    if (!allowOutage || !(error instanceof RedisUnreachableError)) throw error;
  });
  return { url: redisUrl, [Symbol.asyncDispose]: async () => {} };
}

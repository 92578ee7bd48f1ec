import { randomUUID } from 'node:crypto';
import type { Redis } from 'ioredis';

const REPLICAS_KEY = 'noderoll:service:replicas';
const ASSIGNMENTS_KEY = 'noderoll:service:assigned';
const HEARTBEAT_TIMEOUT_SECONDS = 5;

// ARGV: the replica ID, then the clusters that have work. Returns the clusters assigned to that replica.
const ASSIGN_SCRIPT = `
local now = tonumber(redis.call('TIME')[1])
redis.call('ZADD', KEYS[1], now, ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - ${HEARTBEAT_TIMEOUT_SECONDS})
local replicas = redis.call('ZRANGE', KEYS[1], 0, -1)
local load, owners, claimed = {}, {}, {}
for _, replica in ipairs(replicas) do load[replica] = 0 end
for i = 2, #ARGV do
  local owner = redis.call('HGET', KEYS[2], ARGV[i])
  if owner and load[owner] then owners[i] = owner; load[owner] = load[owner] + 1 end
end
for i = 2, #ARGV do
  if not owners[i] then
    owners[i] = ARGV[1]
    for _, replica in ipairs(replicas) do
      if load[replica] < load[owners[i]] then owners[i] = replica end
    end
    load[owners[i]] = load[owners[i]] + 1
    redis.call('HSET', KEYS[2], ARGV[i], owners[i])
  end
  if owners[i] == ARGV[1] then table.insert(claimed, ARGV[i]) end
end
return claimed`;

/**
 * Assigns each cluster that has work to the least loaded replica. An assignment only decides which replica tries to
 * acquire the Lease first, so a wrong or lost one does not affect safety.
 */
export class Assignment {
  private readonly replicaId = randomUUID();
  private readonly redis: Redis;

  constructor(redis: Redis) {
    this.redis = redis;
  }

  /** Also records this replica's heartbeat, so call it every second. */
  async claimClusters(clustersWithWork: string[]): Promise<Set<string>> {
    return new Set(
      (await this.redis.eval(
        ASSIGN_SCRIPT,
        2,
        REPLICAS_KEY,
        ASSIGNMENTS_KEY,
        this.replicaId,
        ...clustersWithWork,
      )) as string[],
    );
  }

  async release(cluster: string): Promise<void> {
    await this.redis.hdel(ASSIGNMENTS_KEY, cluster);
  }

  async leave(): Promise<void> {
    await this.redis.zrem(REPLICAS_KEY, this.replicaId);
  }
}

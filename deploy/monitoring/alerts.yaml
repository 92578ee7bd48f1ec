# Every replica reports the same gauges, so each rule takes the maximum over them.
groups:
  - name: noderoll
    rules:
      - alert: NoderollRolloutStopped
        expr: max by (cluster, rollout) (noderoll_rollout_state{state="stopped"}) == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.rollout }} on {{ $labels.cluster }} has stopped with work remaining."
          description: "See why with: noderoll explain {{ $labels.rollout }}"

      - alert: NoderollRolloutBlocked
        expr: |
          max by (cluster, rollout, reason, namespace, workload) (noderoll_blockers{reason!="skipped"}) > 0
          unless on (cluster, rollout) noderoll_rollout_state{state=~"stopped|paused"}
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.rollout }} on {{ $labels.cluster }} is blocked: {{ $labels.reason }}."
          description: "See the fix with: noderoll explain {{ $labels.rollout }}"

      # Excludes blocked rollouts, which have their own alert, and the expected waits `window-closed` and `canary`.
      - alert: NoderollRolloutStalled
        expr: |
          time() - max by (cluster, rollout) (noderoll_last_progress_timestamp_seconds) > 1800
          and on (cluster, rollout) noderoll_rollout_state{state="running"}
          unless on (cluster, rollout) noderoll_blockers{reason!="skipped"}
          unless on (cluster, rollout) noderoll_waits{reason=~"window-closed|canary"}
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.rollout }} on {{ $labels.cluster }} has made no progress for 40 minutes."
          description: "Check that a noderoll process holds the Lease, then run: noderoll explain {{ $labels.rollout }}"

      - alert: NoderollClusterUnreachable
        expr: max by (cluster) (noderoll_cluster_up) == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "No noderoll replica can reach {{ $labels.cluster }}."
          description: "GET /v1/clusters gives the reason."

      - alert: NoderollRedisUnreachable
        expr: noderoll_redis_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot reach Redis."
          description: "It runs no rollout until it reconnects. No state is lost."

      - alert: NoderollAbsent
        expr: absent(noderoll_redis_up)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "No noderoll replica is being scraped."
          description: "Either none is running, or Prometheus's token is rejected."

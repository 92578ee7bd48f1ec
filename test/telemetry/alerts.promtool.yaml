rule_files: [../../deploy/monitoring/alerts.yaml]
tests:
  - name: a stopped rollout alerts once over two replicas, and its blockers do not alert as well
    interval: 1m
    input_series:
      - { series: 'noderoll_rollout_state{instance="a",cluster="prod",rollout="r",state="stopped"}', values: 1x20 }
      - { series: 'noderoll_rollout_state{instance="b",cluster="prod",rollout="r",state="stopped"}', values: 1x20 }
      - { series: 'noderoll_blockers{instance="a",cluster="prod",rollout="r",reason="no-room"}', values: 1x20 }
    alert_rule_test:
      - { eval_time: 15m, alertname: NoderollRolloutBlocked, exp_alerts: [] }
      - eval_time: 15m
        alertname: NoderollRolloutStopped
        exp_alerts:
          - exp_labels: { severity: warning, cluster: prod, rollout: r }
            exp_annotations:
              summary: r on prod has stopped with work remaining.
              description: "See why with: noderoll explain r"

  - name: a blocker alerts once it has lasted, and a skipped node never does
    interval: 1m
    input_series:
      - {
          series: 'noderoll_blockers{cluster="prod",rollout="r",reason="pdb-exhausted",namespace="shop",workload="web"}',
          values: 2x20,
        }
      - { series: 'noderoll_blockers{cluster="prod",rollout="r",reason="skipped"}', values: 1x20 }
    alert_rule_test:
      - { eval_time: 9m, alertname: NoderollRolloutBlocked, exp_alerts: [] }
      - eval_time: 11m
        alertname: NoderollRolloutBlocked
        exp_alerts:
          - exp_labels:
              { severity: warning, cluster: prod, rollout: r, reason: pdb-exhausted, namespace: shop, workload: web }
            exp_annotations:
              summary: "r on prod is blocked: pdb-exhausted."
              description: "See the fix with: noderoll explain r"

  - name: of four running rollouts, only the one that makes no progress without a blocker or wait is stalled
    interval: 1m
    input_series:
      - { series: 'noderoll_rollout_state{cluster="prod",rollout="still",state="running"}', values: 1x60 }
      - { series: 'noderoll_last_progress_timestamp_seconds{cluster="prod",rollout="still"}', values: 0x60 }
      - { series: 'noderoll_rollout_state{cluster="prod",rollout="moving",state="running"}', values: 1x60 }
      - { series: 'noderoll_last_progress_timestamp_seconds{cluster="prod",rollout="moving"}', values: 0+60x60 }
      - { series: 'noderoll_rollout_state{cluster="prod",rollout="asleep",state="running"}', values: 1x60 }
      - { series: 'noderoll_last_progress_timestamp_seconds{cluster="prod",rollout="asleep"}', values: 0x60 }
      - { series: 'noderoll_waits{cluster="prod",rollout="asleep",reason="window-closed"}', values: 1x60 }
      - { series: 'noderoll_rollout_state{cluster="prod",rollout="blocked",state="running"}', values: 1x60 }
      - { series: 'noderoll_last_progress_timestamp_seconds{cluster="prod",rollout="blocked"}', values: 0x60 }
      - { series: 'noderoll_blockers{cluster="prod",rollout="blocked",reason="gate-red"}', values: 1x60 }
    alert_rule_test:
      - { eval_time: 39m, alertname: NoderollRolloutStalled, exp_alerts: [] }
      - eval_time: 45m
        alertname: NoderollRolloutStalled
        exp_alerts:
          - exp_labels: { severity: warning, cluster: prod, rollout: still }
            exp_annotations:
              summary: still on prod has made no progress for 40 minutes.
              description: "Check that a noderoll process holds the Lease, then run: noderoll explain still"

  - name: a cluster is unreachable when no replica reaches it, and Redis when one does not
    interval: 1m
    input_series:
      - { series: 'noderoll_cluster_up{instance="a",cluster="far"}', values: 0x20 }
      - { series: 'noderoll_cluster_up{instance="b",cluster="far"}', values: 0x20 }
      - { series: 'noderoll_cluster_up{instance="a",cluster="near"}', values: 0x20 }
      - { series: 'noderoll_cluster_up{instance="b",cluster="near"}', values: 1x20 }
      - { series: 'noderoll_redis_up{instance="a"}', values: 0x20 }
      - { series: 'noderoll_redis_up{instance="b"}', values: 1x20 }
    alert_rule_test:
      - { eval_time: 15m, alertname: NoderollAbsent, exp_alerts: [] }
      - eval_time: 15m
        alertname: NoderollClusterUnreachable
        exp_alerts:
          - exp_labels: { severity: warning, cluster: far }
            exp_annotations:
              { summary: No noderoll replica can reach far., description: GET /v1/clusters gives the reason. }
      - eval_time: 15m
        alertname: NoderollRedisUnreachable
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a cannot reach Redis.
              description: It runs no rollout until it reconnects. No state is lost.
      - eval_time: 40m
        alertname: NoderollAbsent
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: No noderoll replica is being scraped.
              description: Either none is running, or Prometheus's token is rejected.

rule_files: [../../../conf/prometheus-rules.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'replicator_target_lag_seconds{service="a",target="late"}', values: 120x20}
      - {series: 'replicator_target_delay_seconds{service="a",target="late"}', values: 0x20}
      - {series: 'replicator_target_lag_seconds{service="a",target="delayed"}', values: 3601x20}
      - {series: 'replicator_target_delay_seconds{service="a",target="delayed"}', values: 3600x20}
      - {series: 'replicator_target_state{service="a",target="late",state="OFFLINE:ERROR"}', values: 1x20}
      - {series: 'replicator_target_state{service="a",target="late",state="OFFLINE:NORMAL"}', values: 0x20}
      - {series: 'replicator_target_state{service="a",target="left",state="OFFLINE:NORMAL"}', values: 1x20}
      - {series: 'replicator_standby{service="a",instance="1"}', values: 0x20}
      - {series: 'replicator_standby{service="a",instance="2"}', values: 1x20}
      - {series: 'replicator_standby{service="b",instance="3"}', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname, service, target) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="ReplicatorTargetLagging",service="a",target="late"}', value: 1}
          - {labels: '{alertname="ReplicatorTargetFailed",service="a",target="late"}', value: 1}
          - {labels: '{alertname="ReplicatorTargetNotOnline",service="a",target="left"}', value: 1}
          - {labels: '{alertname="ReplicatorHasNoLeader",service="b"}', value: 1}

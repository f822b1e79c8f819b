# Run with `promtool test rules alerts.test.yml`.
#
# Each case lists every alert that fires, so it also shows that the others do not. Jobs `a` and `b`
# are two clusters. Samples are a minute apart, and `0+60x9` is a counter that gains 1 a second.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a busy and healthy cluster raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="a", instance="a1"}', values: 1x60}
      - {series: 'stave_ready{job="a", instance="a1"}', values: 1x60}
      - {series: 'stave_quorum_has_leader{job="a", instance="a1"}', values: 1x60}
      - {series: 'stave_quorum_voters{job="a", instance="a1"}', values: 3x60}
      - {series: 'stave_quorum_silent_voters{job="a", instance="a1"}', values: 0x60}
      - {series: 'stave_fenced_brokers{job="a", instance="a1"}', values: 0x60}
      - {series: 'stave_offline_partitions{job="a", instance="a1"}', values: 0x60}
      - {series: 'stave_under_min_isr_partitions{job="a", instance="a1"}', values: 0x60}
      - {series: 'stave_under_replicated_partitions{job="a", instance="a1"}', values: 0x60}
      - {series: 'stave_disk_full{job="a", instance="a1"}', values: 0x60}
      - {series: 'stave_unfit_cores{job="a", instance="a1"}', values: 0x60}
      - {series: 'stave_unfit_spells_total{job="a", instance="a1"}', values: 0x60}
      - {series: 'stave_damaged_ranges_total{job="a", instance="a1"}', values: 0x60}
      - {series: 'stave_lost_ranges{job="a", instance="a1"}', values: 0x60}
      - {series: 'stave_cut_record_files{job="a", instance="a1"}', values: 0x60}
      - {series: 'stave_clock_skew_seconds{job="a", instance="a1"}', values: 0x60}
      - {series: 'stave_disk_size_bytes{job="a", instance="a1"}', values: 1000x60}
      - {series: 'stave_disk_free_bytes{job="a", instance="a1"}', values: 390-0.1x60}
      - {series: 'stave_write_seconds_bucket{job="a", instance="a1", le="0.01"}', values: 0+6000x60}
      - {series: 'stave_write_seconds_bucket{job="a", instance="a1", le="1"}', values: 0+6000x60}
      - {series: 'stave_write_seconds_bucket{job="a", instance="a1", le="+Inf"}', values: 0+6000x60}
      - {series: 'stave_write_seconds_count{job="a", instance="a1"}', values: 0+6000x60}
      - {series: 'stave_flushes_total{job="a", instance="a1"}', values: 0+6000x60}
      - {series: 'stave_flush_seconds_total{job="a", instance="a1"}', values: 0+12x60}
      - {series: 'stave_shard_busy_seconds_total{job="a", instance="a1", shard="0"}', values: 0+40x60}
      - {series: 'stave_shard_cpu_wait_seconds_total{job="a", instance="a1", shard="0"}', values: 0+2x60}
      - {series: 'stave_machine_cpu_seconds_total{job="a", instance="a1"}', values: 0+240x60}
      - {series: 'stave_machine_steal_seconds_total{job="a", instance="a1"}', values: 0+2x60}
      - {series: 'stave_requests_total{job="a", instance="a1", api="Produce"}', values: 0+6000x60}
      - {series: 'stave_request_errors_total{job="a", instance="a1", api="Produce", error="MessageTooLarge"}', values: 0+1x60}
      - {series: 'stave_consumer_lag_records{job="a", instance="a1", group="g", topic="t"}', values: 500+9000x8 500+9000x8 500+9000x8 500+9000x8 500+9000x8 500+9000x8}
    promql_expr_test:
      - {eval_time: 60m, expr: 'count_over_time(ALERTS{alertstate="firing"}[1d])', exp_samples: []}

  - name: an idle node, and one with a rare slow write, raise nothing
    interval: 1m
    input_series:
      - {series: 'stave_write_seconds_bucket{job="a", instance="a1", le="0.01"}', values: 0+0x60}
      - {series: 'stave_write_seconds_bucket{job="a", instance="a1", le="1"}', values: 0+0x60}
      - {series: 'stave_write_seconds_bucket{job="a", instance="a1", le="+Inf"}', values: 0+0x60}
      - {series: 'stave_write_seconds_count{job="a", instance="a1"}', values: 0+0x60}
      - {series: 'stave_flushes_total{job="a", instance="a1"}', values: 7x60}
      - {series: 'stave_flush_seconds_total{job="a", instance="a1"}', values: 1x60}
      - {series: 'stave_requests_total{job="a", instance="a1", api="Fetch"}', values: 9x60}
      - {series: 'stave_request_errors_total{job="a", instance="a1", api="Fetch", error="OffsetOutOfRange"}', values: 9x60}
      - {series: 'stave_consumer_lag_records{job="a", instance="a1", group="g", topic="t"}', values: 50000x60}
      - {series: 'stave_write_seconds_bucket{job="a", instance="a2", le="0.01"}', values: 0+0x60}
      - {series: 'stave_write_seconds_bucket{job="a", instance="a2", le="1"}', values: 0+1x60}
      - {series: 'stave_write_seconds_bucket{job="a", instance="a2", le="+Inf"}', values: 0+1x60}
      - {series: 'stave_write_seconds_count{job="a", instance="a2"}', values: 0+1x60}
      - {series: 'stave_flushes_total{job="a", instance="a2"}', values: 0+1x60}
      - {series: 'stave_flush_seconds_total{job="a", instance="a2"}', values: 0+0.5x60}
    promql_expr_test:
      - {eval_time: 60m, expr: 'count_over_time(ALERTS{alertstate="firing"}[1d])', exp_samples: []}

  - name: a rolling restart raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="a", instance="a1"}', values: 1 0 1 1 1 1 1 1 1x20}
      - {series: 'up{job="a", instance="a2"}', values: 1 1 1 0 1 1 1 1 1x20}
      - {series: 'up{job="a", instance="a3"}', values: 1 1 1 1 1 0 1 1 1x20}
      - {series: 'stave_ready{job="a", instance="a1"}', values: 1 stale 0 1 1 1 1 1 1x20}
      - {series: 'stave_quorum_has_leader{job="a", instance="a1"}', values: 1 stale 0 1 1 0 1 1 1x20}
      - {series: 'stave_quorum_has_leader{job="a", instance="a2"}', values: 1 1 1 stale 0 0 1 1 1x20}
      - {series: 'stave_quorum_voters{job="a", instance="a3"}', values: 3x4 stale}
      - {series: 'stave_quorum_silent_voters{job="a", instance="a3"}', values: 0 1 0 1 0 stale}
      - {series: 'stave_fenced_brokers{job="a", instance="a3"}', values: 0 1 1 1 1 stale}
      - {series: 'stave_offline_partitions{job="a", instance="a2"}', values: 0 1 1 0 0 1 0x20}
      - {series: 'stave_under_min_isr_partitions{job="a", instance="a1"}', values: 0 0 0 1 0x20}
      - {series: 'stave_under_replicated_partitions{job="a", instance="a2"}', values: 0 9x5 0x20}
      - {series: 'stave_damaged_ranges_total{job="a", instance="a1"}', values: 2 stale 0x20}
      - {series: 'stave_requests_total{job="a", instance="a1", api="Produce"}', values: 0+600x28}
      - {series: 'stave_request_errors_total{job="a", instance="a1", api="Produce", error="NotLeaderOrFollower"}', values: 0+300x28}
    promql_expr_test:
      - {eval_time: 28m, expr: 'count_over_time(ALERTS{alertstate="firing"}[1d])', exp_samples: []}

  - name: a node is down, and so is a target that is not Stave
    interval: 1m
    input_series:
      - {series: 'up{job="a", instance="a1"}', values: 1 0x9}
      - {series: 'up{job="a", instance="a2"}', values: 1x10}
      - {series: 'stave_ready{job="a", instance="a1"}', values: 1 stale}
      - {series: 'up{job="web", instance="w1"}', values: 0x10}
    promql_expr_test:
      - {eval_time: 5m, expr: &firing 'count without (alertstate) (ALERTS{alertstate="firing"})', exp_samples: []}
      - eval_time: 6m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="StaveNodeDown", severity="warning", job="a", instance="a1"}'}

  - name: every node of one cluster is down
    interval: 1m
    input_series:
      - {series: 'up{job="a", instance="a1"}', values: 1 0x9}
      - {series: 'stave_ready{job="a", instance="a1"}', values: 1 stale}
      - {series: 'up{job="b", instance="b1"}', values: 1x10}
      - {series: 'stave_ready{job="b", instance="b1"}', values: 1x10}
    promql_expr_test:
      - eval_time: 3m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="StaveClusterDown", severity="critical", job="a"}'}

  - name: a node is not ready
    interval: 1m
    input_series:
      - {series: 'stave_ready{job="a", instance="a1"}', values: 0x10}
    promql_expr_test:
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="StaveNodeNotReady", severity="warning", job="a", instance="a1"}'}

  - name: a broker stays fenced through a change of controller
    interval: 1m
    input_series:
      - {series: 'stave_fenced_brokers{job="a", instance="a1"}', values: 1x4 stale}
      - {series: 'stave_fenced_brokers{job="a", instance="a2"}', values: _x5 1x9}
    promql_expr_test:
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="StaveBrokerFenced", severity="warning", job="a"}'}

  - name: one cluster loses its quorum, and the other only has a node cut off
    interval: 1m
    input_series:
      - {series: 'stave_quorum_has_leader{job="a", instance="a1"}', values: 1 0x5}
      - {series: 'stave_quorum_has_leader{job="a", instance="a2"}', values: 1 stale}
      - {series: 'stave_quorum_has_leader{job="b", instance="b1"}', values: 1x6}
      - {series: 'stave_quorum_has_leader{job="b", instance="b2"}', values: 0x6}
    promql_expr_test:
      - eval_time: 2m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="StaveQuorumLost", severity="critical", job="a"}'}

  - name: silent voters leave a bare majority
    interval: 1m
    input_series:
      - {series: 'stave_quorum_voters{job="one-of-three", instance="n1"}', values: 3x9}
      - {series: 'stave_quorum_silent_voters{job="one-of-three", instance="n1"}', values: 1x9}
      - {series: 'stave_quorum_voters{job="one-of-four", instance="n1"}', values: 4x9}
      - {series: 'stave_quorum_silent_voters{job="one-of-four", instance="n1"}', values: 1x9}
      - {series: 'stave_quorum_voters{job="one-of-five", instance="n1"}', values: 5x9}
      - {series: 'stave_quorum_silent_voters{job="one-of-five", instance="n1"}', values: 1x9}
      - {series: 'stave_quorum_voters{job="two-of-five", instance="n1"}', values: 5x9}
      - {series: 'stave_quorum_silent_voters{job="two-of-five", instance="n1"}', values: 2x9}
      - {series: 'stave_quorum_voters{job="single", instance="n1"}', values: 1x9}
      - {series: 'stave_quorum_silent_voters{job="single", instance="n1"}', values: 0x9}
    promql_expr_test:
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="StaveQuorumAtRisk", severity="warning", job="one-of-three"}'}
          - {value: 1, labels: '{alertname="StaveQuorumAtRisk", severity="warning", job="one-of-four"}'}
          - {value: 1, labels: '{alertname="StaveQuorumAtRisk", severity="warning", job="two-of-five"}'}

  - name: partitions have no leader
    interval: 1m
    input_series:
      - {series: 'stave_offline_partitions{job="a", instance="a1"}', values: 2x5}
      - {series: 'stave_offline_partitions{job="a", instance="a2"}', values: 2x5}
    promql_expr_test:
      - eval_time: 2m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="StavePartitionsOffline", severity="critical", job="a"}'}

  - name: partitions lack replicas
    interval: 1m
    input_series:
      - {series: 'stave_under_min_isr_partitions{job="a", instance="a1"}', values: 1x10}
      - {series: 'stave_under_replicated_partitions{job="a", instance="a1"}', values: 4x10}
    promql_expr_test:
      - eval_time: 2m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="StavePartitionsUnderMinIsr", severity="critical", job="a"}'}
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="StavePartitionsUnderMinIsr", severity="critical", job="a"}'}
          - {value: 1, labels: '{alertname="StavePartitionsUnderReplicated", severity="warning", job="a"}'}

  - name: a disk fills
    interval: 1m
    input_series:
      - {series: 'stave_disk_size_bytes{job="a", instance="a1"}', values: 1000x80}
      - {series: 'stave_disk_free_bytes{job="a", instance="a1"}', values: 350-4x80}
    promql_expr_test:
      - eval_time: 30m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="StaveDiskFilling", severity="warning", job="a", instance="a1"}'}
      - eval_time: 70m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="StaveDiskFilling", severity="warning", job="a", instance="a1"}'}
          - {value: 1, labels: '{alertname="StaveDiskAlmostFull", severity="warning", job="a", instance="a1"}'}

  - name: a full disk is not reported as stalled
    interval: 1m
    input_series:
      - {series: 'stave_disk_full{job="a", instance="a1"}', values: 1x5}
      - {series: 'stave_unfit_cores{job="a", instance="a1"}', values: 2x5}
      - {series: 'stave_unfit_spells_total{job="a", instance="a1"}', values: 0+2x5}
    promql_expr_test:
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="StaveDiskFull", severity="critical", job="a", instance="a1"}'}

  - name: a disk stalls
    interval: 1m
    input_series:
      - {series: 'stave_disk_full{job="a", instance="a1"}', values: 0x5}
      - {series: 'stave_unfit_cores{job="a", instance="a1"}', values: 2x5}
    promql_expr_test:
      - eval_time: 1m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="StaveDiskStalled", severity="critical", job="a", instance="a1"}'}

  - name: a disk stalls three times between scrapes
    interval: 1m
    input_series:
      - {series: 'stave_disk_full{job="a", instance="a1"}', values: 0x6}
      - {series: 'stave_unfit_spells_total{job="a", instance="a1"}', values: 0 8 8 16 16 24}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="StaveDiskStallsOften", severity="warning", job="a", instance="a1"}'}

  - name: a read finds damage
    interval: 1m
    input_series:
      - {series: 'stave_damaged_ranges_total{job="a", instance="a1"}', values: 0 0 1x70}
    promql_expr_test:
      - eval_time: 2m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="StaveDiskReturnsBadData", severity="warning", job="a", instance="a1"}'}
      - {eval_time: 70m, expr: *firing, exp_samples: []}

  - name: records are lost
    interval: 1m
    input_series:
      - {series: 'stave_lost_ranges{job="a", instance="a1"}', values: 1x5}
      - {series: 'stave_cut_record_files{job="a", instance="a2"}', values: 1x5}
    promql_expr_test:
      - eval_time: 1m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="StaveRecordsLost", severity="critical", job="a", instance="a1"}'}
          - {value: 1, labels: '{alertname="StaveCommittedRecordsCut", severity="critical", job="a", instance="a2"}'}

  - name: a tenth of the writes are slow
    interval: 1m
    input_series:
      - {series: 'stave_write_seconds_bucket{job="a", instance="a1", le="0.01"}', values: 0+540x60}
      - {series: 'stave_write_seconds_bucket{job="a", instance="a1", le="1"}', values: 0+600x60}
      - {series: 'stave_write_seconds_bucket{job="a", instance="a1", le="+Inf"}', values: 0+600x60}
      - {series: 'stave_write_seconds_count{job="a", instance="a1"}', values: 0+600x60}
    promql_expr_test:
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="StaveWritesSlow", severity="warning", job="a", instance="a1"}'}

  - name: flushes take 100 ms
    interval: 1m
    input_series:
      - {series: 'stave_flushes_total{job="a", instance="a1"}', values: 0+300x15}
      - {series: 'stave_flush_seconds_total{job="a", instance="a1"}', values: 0+30x15}
    promql_expr_test:
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="StaveFlushesSlow", severity="warning", job="a", instance="a1"}'}

  - name: one shard waits for a CPU
    interval: 1m
    input_series:
      - {series: 'stave_shard_cpu_wait_seconds_total{job="a", instance="a1", shard="0"}', values: 0+18x15}
      - {series: 'stave_shard_cpu_wait_seconds_total{job="a", instance="a1", shard="1"}', values: 0x15}
    promql_expr_test:
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="StaveShardStarvedOfCpu", severity="warning", job="a", instance="a1"}'}

  - name: one shard is always busy
    interval: 1m
    input_series:
      - {series: 'stave_shard_busy_seconds_total{job="a", instance="a1", shard="0"}', values: 0+59x15}
      - {series: 'stave_shard_busy_seconds_total{job="a", instance="a1", shard="1"}', values: 0+1x15}
    promql_expr_test:
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="StaveShardSaturated", severity="warning", job="a", instance="a1"}'}

  - name: the hypervisor takes a quarter of the CPU time
    interval: 1m
    input_series:
      - {series: 'stave_machine_cpu_seconds_total{job="a", instance="a1"}', values: 0+240x15}
      - {series: 'stave_machine_steal_seconds_total{job="a", instance="a1"}', values: 0+60x15}
    promql_expr_test:
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="StaveCpuStolen", severity="warning", job="a", instance="a1"}'}

  - name: a clock is wrong
    interval: 1m
    input_series:
      - {series: 'stave_clock_skew_seconds{job="a", instance="a1"}', values: 90x10}
    promql_expr_test:
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="StaveClockSkewed", severity="warning", job="a", instance="a1"}'}

  - name: requests fail in the smaller of two clusters
    interval: 1m
    input_series:
      - {series: 'stave_requests_total{job="a", instance="a1", api="Produce"}', values: 0+600x15}
      - {series: 'stave_requests_total{job="a", instance="a1", api="Fetch"}', values: 0+600x15}
      - {series: 'stave_requests_total{job="b", instance="b1", api="Produce"}', values: 0+60000x15}
      - {series: 'stave_request_errors_total{job="a", instance="a1", api="Produce", error="NotEnoughReplicas"}', values: 0+60x15}
      - {series: 'stave_request_errors_total{job="a", instance="a1", api="Fetch", error="KafkaStorageError"}', values: 0+60x15}
    promql_expr_test:
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="StaveRequestsFailing", severity="warning", job="a", api="Produce", error="NotEnoughReplicas"}'}
          - {value: 1, labels: '{alertname="StaveRequestsFailing", severity="warning", job="a", api="Fetch", error="KafkaStorageError"}'}

  - name: one group falls behind through a change of coordinator, and another catches up
    interval: 1m
    input_series:
      - {series: 'stave_consumer_lag_records{job="a", instance="a1", group="g", topic="t"}', values: 0+500x24 stale}
      - {series: 'stave_consumer_lag_records{job="a", instance="a2", group="g", topic="t"}', values: _x25 12500+500x25}
      - {series: 'stave_consumer_lag_records{job="a", instance="a1", group="h", topic="t"}', values: 90000-500x50}
    promql_expr_test:
      - eval_time: 45m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="StaveConsumerLagGrowing", severity="warning", job="a", group="g", topic="t"}'}

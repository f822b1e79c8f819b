# Prometheus alert rules for Stave. Each cluster must be a job of its own, with any name.
#
# A critical alert means that clients are refused, records are lost or there is no failover. A
# rolling restart raises none if every partition can spare a replica and the quorum a voter.
# Test a change with `promtool test rules alerts.test.yml`.
groups:
  - name: stave-availability
    rules:
      # A job is a Stave cluster if one of its targets has reported stave_ready in the last day.
      - alert: StaveClusterDown
        expr: max by (job) (up) == 0 and on (job) last_over_time(stave_ready[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            No node of {{ $labels.job }} answers Prometheus. Check the network, and run
            `systemctl status stave` on the nodes.

      - alert: StaveNodeDown
        expr: up == 0 and on (job) last_over_time(stave_ready[1d])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} does not answer Prometheus. Read `journalctl --unit stave` there,
            and start the node.

      - alert: StaveNodeNotReady
        expr: stave_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} runs but is not ready. Ask its /readyz for the reason.

      - alert: StaveBrokerFenced
        expr: max by (job) (stave_fenced_brokers) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Brokers of {{ $labels.job }} are fenced ({{ $value }}). Find them with
            `stave cluster describe`, and start them, or drain and unregister those that are gone.

      # An election takes seconds at most, so this need not wait long.
      - alert: StaveQuorumLost
        expr: max by (job) (stave_quorum_has_leader) == 0
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.job }} has no controller, so no partition can fail over. Start or reconnect a
            majority of the voters. If their disks are lost, use `stave recover`.

      - alert: StaveQuorumAtRisk
        expr: |
          max by (job) (
            stave_quorum_silent_voters > 0
            and stave_quorum_voters - stave_quorum_silent_voters - 1 <= stave_quorum_voters / 2
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.job }} loses its quorum if one more voter fails. Restart no other voter. Find
            the silent ones with `stave cluster describe`, and start or replace them.

      - alert: StavePartitionsOffline
        expr: max by (job) (stave_offline_partitions) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            Partitions of {{ $labels.job }} have no leader ({{ $value }}). List them with
            `stave topic describe --unavailable-partitions`, and start their replicas' brokers.

      - alert: StavePartitionsUnderMinIsr
        expr: sum by (job) (stave_under_min_isr_partitions) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            Partitions of {{ $labels.job }} refuse acks=all ({{ $value }}). Start the brokers that
            `stave cluster describe` shows as down.

      - alert: StavePartitionsUnderReplicated
        expr: sum by (job) (stave_under_replicated_partitions) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Partitions of {{ $labels.job }} have a replica that is down or behind ({{ $value }}).
            Run `stave topic describe --under-replicated-partitions` for each replica's LEO.

  - name: stave-storage
    rules:
      - alert: StaveDiskFilling
        expr: |
          predict_linear(stave_disk_free_bytes[1h], 4 * 3600) < 0
          and stave_disk_free_bytes / stave_disk_size_bytes < 0.4
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            The disk of {{ $labels.instance }} will be full within four hours. Find the growing
            topic in stave_log_bytes, and lower its retention or add space.

      - alert: StaveDiskAlmostFull
        expr: stave_disk_free_bytes / stave_disk_size_bytes < 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The disk of {{ $labels.instance }} has {{ $value | humanizePercentage }} free. Find the
            largest topics in stave_log_bytes, and lower their retention or add space.

      - alert: StaveDiskFull
        expr: stave_disk_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.instance }} accepts no records, because its disk is full. Lower a retention,
            run `stave topic delete-records`, or add space.

      - alert: StaveDiskStalled
        expr: stave_unfit_cores > 0 unless stave_disk_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            Shards of {{ $labels.instance }} accept no records, because the disk has stalled. Check
            `dmesg` and the drive's health.

      # Stalls that end between scrapes show only in the counter.
      - alert: StaveDiskStallsOften
        expr: changes(stave_unfit_spells_total[30m]) >= 3 unless max_over_time(stave_disk_full[30m]) == 1
        labels: {severity: warning}
        annotations:
          summary: >-
            The disk of {{ $labels.instance }} keeps stalling. Check `dmesg`, the drive's health and
            the volume's IO limits.

      - alert: StaveDiskReturnsBadData
        expr: increase(stave_damaged_ranges_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} has read damaged data, which it repairs from another replica.
            Check the drive's health, and run `stave log verify`.

      - alert: StaveRecordsLost
        expr: stave_lost_ranges > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            No replica has an intact copy of some records of {{ $labels.instance }}. Get the offsets
            from `stave cluster describe`, and move consumers past them with `stave group reset`.

      - alert: StaveCommittedRecordsCut
        expr: stave_cut_record_files > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.instance }} had committed records that their leader lacked. Produce again
            what you need from the .orphan file that `stave cluster describe` names, and remove it.

  # The limits in this group are loose. Tighten them to what your hardware does when it is well.
  - name: stave-performance
    rules:
      - alert: StaveWritesSlow
        expr: |
          histogram_quantile(0.99, rate(stave_write_seconds_bucket[5m])) > 0.25
          and rate(stave_write_seconds_count[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            The p99 of writes on {{ $labels.instance }} is {{ $value | humanizeDuration }}. Find the
            slow stage and replica in stave_write_stage_seconds.

      - alert: StaveFlushesSlow
        expr: |
          rate(stave_flush_seconds_total[5m]) / rate(stave_flushes_total[5m]) > 0.05
          and rate(stave_flushes_total[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            A flush on {{ $labels.instance }} takes {{ $value | humanizeDuration }} on average. Check
            what else uses the disk, the volume's IO limits and the drive's health.

      - alert: StaveShardStarvedOfCpu
        expr: max by (job, instance) (rate(stave_shard_cpu_wait_seconds_total[5m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            A shard of {{ $labels.instance }} waits for a CPU {{ $value | humanizePercentage }} of
            the time. Move other work off the machine, raise the CPU limit, or lower num.shards.

      - alert: StaveShardSaturated
        expr: max by (job, instance) (rate(stave_shard_busy_seconds_total[5m])) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            A shard of {{ $labels.instance }} is busy {{ $value | humanizePercentage }} of the time.
            Spread the load over more partitions or brokers, or have producers send larger batches.

      - alert: StaveCpuStolen
        expr: rate(stave_machine_steal_seconds_total[5m]) / rate(stave_machine_cpu_seconds_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            The hypervisor takes {{ $value | humanizePercentage }} of the CPU time of
            {{ $labels.instance }}. Move the node to another host, or to dedicated CPUs.

      - alert: StaveClockSkewed
        expr: stave_clock_skew_seconds > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            The date on {{ $labels.instance }} is {{ $value | humanizeDuration }} from the
            cluster's. Correct its clock, and check `timedatectl`.

  - name: stave-clients
    rules:
      # The errors that are left out only tell a client that a leader has moved.
      - alert: StaveRequestsFailing
        expr: |
          sum by (job, api, error) (rate(stave_request_errors_total{
            api=~"Produce|Fetch",
            error!~"NotLeaderOrFollower|FencedLeaderEpoch|UnknownLeaderEpoch"
          }[5m]))
          / on (job, api) group_left sum by (job, api) (rate(stave_requests_total[5m]))
          > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.api }} requests to {{ $labels.job }} keep failing with {{ $labels.error }}.
            Find the broker in stave_request_errors_total, and read its log and the clients' logs.

      # Lag rises between commits and in bursts, so this compares the lowest points of two periods.
      - alert: StaveConsumerLagGrowing
        expr: |
          min by (job, group, topic) (min_over_time(stave_consumer_lag_records[10m]))
          > min by (job, group, topic) (min_over_time(stave_consumer_lag_records[10m] offset 10m)) + 1000
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: >-
            Group {{ $labels.group }} is {{ $value | humanize }} records behind in
            {{ $labels.topic }}, and falling further behind. Run `stave group describe`, and restart
            or add consumers.

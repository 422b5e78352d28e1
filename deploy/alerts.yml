# Prometheus alert rules for `samestream run --listen`, scraped by a job whose name starts with `samestream`.
# docs/operations.md has a section on each alert, under its name.
groups:
  - name: samestream
    rules:
      - alert: SamestreamDown
        expr: up{job=~"samestream.*"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: SamestreamRestarting
        expr: changes(samestream_start_time_seconds[30m]) > 3
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has started {{ $value }} times in 30 minutes"

      - alert: SamestreamNotReady
        expr: samestream_ready == 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is still starting, or catching up"

      - alert: SamestreamStuck
        expr: samestream_still_seconds > 120 unless on (job, instance) samestream_sink_wait_seconds > 10
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has made no step for {{ $value | humanizeDuration }}"

      - alert: SamestreamSinkBlocked
        expr: samestream_sink_wait_seconds > 60
        labels: { severity: critical }
        annotations:
          summary: "Sink {{ $labels.sink }} has waited {{ $value | humanizeDuration }} for its server"

      - alert: SamestreamSourceUnreachable
        expr: count without (partition) (samestream_partition_reachable == 0)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} partitions of table {{ $labels.table }} cannot be reached"

      - alert: SamestreamWatermarkStalled
        expr: samestream_watermark_stalled_seconds > 300
        labels: { severity: warning }
        annotations:
          summary: "Rows have waited {{ $value | humanizeDuration }} for the watermark of table {{ $labels.table }}"

      - alert: SamestreamFallingBehind
        expr: >
          sum without (partition) (samestream_partition_lag_records) > 10000
          and sum without (partition) (deriv(samestream_partition_lag_records[10m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Table {{ $labels.table }} is {{ $value | humanize }} records behind, and losing ground"

      - alert: SamestreamHotKey
        expr: >
          samestream_key_skew_ratio > 0.5
          and on (job, instance) sum without (partition) (samestream_partition_lag_records) > 10000
        for: 15m
        labels: { severity: info }
        annotations:
          summary: "One thread does {{ $value | humanizePercentage }} of step {{ $labels.step }}, and the job is behind"

      - alert: SamestreamStateOnDisk
        expr: >
          rate(samestream_state_cache_misses_total[10m]) > 1000
          and rate(samestream_state_cache_misses_total[10m]) > rate(samestream_state_cache_hits_total[10m])
        for: 30m
        labels: { severity: info }
        annotations:
          summary: "Step {{ $labels.step }} seeks most of its keys on disk"

      - alert: SamestreamCheckpointOld
        # A job that has read nothing takes no checkpoint.
        expr: >
          samestream_checkpoint_age_seconds > 300 + 2 * samestream_checkpoint_interval_seconds
          and samestream_checkpoint_unsaved_rows > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has completed no checkpoint for {{ $value | humanizeDuration }}"

      - alert: SamestreamBadRows
        expr: rate(samestream_bad_rows_total[5m]) / rate(samestream_rows_in_total[5m]) > 0.01
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of table {{ $labels.table }} is unreadable or fails a check"

      - alert: SamestreamLateRows
        expr: rate(samestream_late_rows_total[5m]) / rate(samestream_rows_in_total[5m]) > 0.01
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of table {{ $labels.table }} is late"

groups:
  - name: lakehouse
    rules:
      - alert: LakehouseTableStopped
        expr: lakehouse_stopped > 0
        for: 5m
        annotations:
          summary: "{{ $labels.table }} is blocked or stopped. `lakehouse status` says why."
      - alert: LakehouseLag
        expr: lakehouse_lag_seconds > 600
        for: 10m
        annotations:
          summary: "{{ $labels.table }} is over ten minutes behind."
      - alert: LakehouseRunFailed
        expr: lakehouse_failed_jobs > 0
        for: 15m
        annotations:
          summary: "{{ $labels.environment }} has a job whose last run failed."
      - alert: LakehouseQuarantine
        expr: lakehouse_quarantined_share > 0.01
        for: 15m
        annotations:
          summary: "{{ $labels.table }} holds over 1% of its records. `lakehouse quarantine list` says why."
      - alert: LakehouseFailedChecks
        expr: lakehouse_failed_checks > 0
        for: 30m
        annotations:
          summary: "{{ $labels.table }} fails a check."
      - alert: LakehouseLogDamaged
        expr: lakehouse_log_damaged > 0
        for: 10m
        annotations:
          summary: "{{ $labels.stored }} has a damaged Delta log. Run `lakehouse repair`."
      - alert: LakehouseSmallFiles
        expr: lakehouse_small_files > 1000
        for: 2h
        annotations:
          summary: "{{ $labels.stored }} has over 1,000 small files. Run `lakehouse maintain`."
      - alert: LakehouseSparkTasksFailing
        expr: delta(lakehouse_spark_failed_tasks[15m]) > 10
        for: 5m
        annotations:
          summary: "Spark's tasks keep failing."
      - alert: LakehouseNotMeasured
        expr: absent(lakehouse_stopped)
        for: 10m
        annotations:
          summary: "`lakehouse monitor` is down."

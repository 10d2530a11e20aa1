telemetry: {enabled: false}
sensors: {use_threads: true, num_workers: 4}
run_queue: {max_concurrent_runs: 2, dequeue_interval_seconds: 1}
retention:
  sensor: {purge_after_days: {skipped: 1, failure: 30, success: 30}}

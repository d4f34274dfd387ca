# Prometheus alert rules. They assume that the gates of one job should have the same policies.
groups:
  - name: limitgate
    rules:
      - alert: LimitgateDown
        # A target that lately served these metrics, whatever its job is called.
        expr: up == 0 and on (job, instance) last_over_time(limitgate_workers[1h])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The gate {{ $labels.instance }} does not answer."

      - alert: LimitgateBackendDown
        expr: limitgate_backend_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use {{ $labels.backend }}."

      - alert: LimitgateStoreDown
        expr: limitgate_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach Redis, and goes by on_store_error."

      - alert: LimitgateServerErrors
        expr: |
          sum by (job) (rate(limitgate_responses_total{status=~"5.."}[5m]))
            / sum by (job) (rate(limitgate_responses_total{status!="429"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the responses of {{ $labels.job }} are 5xx."

      - alert: LimitgateSlowBackend
        expr: |
          histogram_quantile(0.99,
            sum by (job, le) (rate(limitgate_backend_response_seconds_bucket[5m]))) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One response in a hundred of {{ $labels.job }} takes over 2.5 s."

      - alert: LimitgateRefusingMany
        expr: |
          sum by (job, policy) (rate(limitgate_requests_total{outcome="limited"}[10m]))
            / sum by (job, policy) (rate(limitgate_requests_total[10m])) > 0.25
          and sum by (job, policy) (rate(limitgate_requests_total{outcome="limited"}[10m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.policy }} refuses {{ $value | humanizePercentage }} of its requests."

      - alert: LimitgatePoliciesDiffer
        expr: count by (job) (count by (job, hash) (limitgate_policy_info and on (job, instance) limitgate_workers)) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The gates of {{ $labels.job }} have {{ $value }} different policy files."

      - alert: LimitgateConfigDiffers
        # Each gate whose store, namespace and mode are those of at most half of its job's.
        expr: |
          (limitgate_config_info and on (job, instance) limitgate_workers)
            * on (job, store, store_namespace, mode) group_left ()
              count by (job, store, store_namespace, mode)
                (limitgate_config_info and on (job, instance) limitgate_workers)
            <= on (job) group_left () count by (job) (limitgate_workers) / 2
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.instance }} differs from the other gates: it has the store {{ $labels.store }},
            the namespace "{{ $labels.store_namespace }}" and the mode {{ $labels.mode }}.

      - alert: LimitgateReloadRefused
        expr: increase(limitgate_reload_failures_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused a policy file, and keeps its old policies."

      - alert: LimitgateTableFull
        expr: increase(limitgate_evictions_total[10m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops live counters. Raise capacity."

      - alert: LimitgateConnectionsShed
        expr: increase(limitgate_connections_shed_total[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} closes connections for lack of room."

      - alert: LimitgateWorkersRestarting
        expr: increase(limitgate_worker_restarts_total[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "Workers of {{ $labels.instance }} keep dying or getting stuck."

      - alert: LimitgateLogLinesDropped
        expr: increase(limitgate_log_lines_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops lines of its {{ $labels.log }} log."

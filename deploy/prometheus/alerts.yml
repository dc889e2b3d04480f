groups:
  - name: oarlock
    rules:
      - alert: OarlockServerDown
        # The second half covers service discovery that finds no replica at all.
        expr: (up{job="oarlock"} or 1 - absent(up{job="oarlock"})) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: 'Prometheus cannot reach {{ or $labels.instance "any Oarlock server" }}.'

      - alert: OarlockModelDown
        expr: max by (namespace, instance, model) (oarlock_model_ready) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.model }} has no ready version on {{ $labels.instance }}; GET /models says why."

      - alert: OarlockErrorRate
        # Callers' mistakes (4xx) do not count, and shedding has its own alert.
        expr: |-
          sum by (namespace, model) (rate(oarlock_requests_total{outcome=~"internal|timeout|unavailable|worker_crashed"}[5m]))
            / sum by (namespace, model) (rate(oarlock_requests_total[5m])) > 0.05
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: '{{ or $labels.model "The server" }} fails {{ $value | humanizePercentage }} of its requests.'

      - alert: OarlockShedding
        expr: |-
          sum by (namespace, model) (rate(oarlock_requests_total{outcome="overloaded"}[5m]))
            / sum by (namespace, model) (rate(oarlock_requests_total[5m])) > 0.01
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ or $labels.model "The server" }} refuses {{ $value | humanizePercentage }} of its requests; add instances or replicas.'

      - alert: OarlockCrashLoop
        expr: sum by (namespace, instance, model) (increase(oarlock_worker_restarts_total[10m])) > 3
        labels:
          severity: warning
        annotations:
          summary: "The workers of {{ $labels.model }} on {{ $labels.instance }} keep restarting."

      - alert: OarlockSlowRequests
        expr: histogram_quantile(0.99, sum by (namespace, model, le) (rate(oarlock_request_seconds_bucket[5m]))) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The 99th percentile latency of {{ $labels.model }} is {{ $value | humanizeDuration }}."

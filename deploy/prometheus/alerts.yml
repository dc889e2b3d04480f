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

      - alert: OarlockBatchAudit
        # It fires until the version is replaced: its callers may have had wrong answers.
        expr: sum by (namespace, instance, model) (oarlock_batch_audits_total{result="different"}) > 0
        labels:
          severity: critical
        annotations:
          summary: "An answer of {{ $labels.model }} depended on its batch mates, so {{ $labels.instance }} has stopped batching it."

      - alert: OarlockReleaseRefused
        expr: max by (namespace, instance, model) (oarlock_release_refused) == 1
        labels:
          severity: warning
        annotations:
          summary: "A version of {{ $labels.model }} was refused on {{ $labels.instance }}, and another answers; GET /models says why."

      - alert: OarlockRoutingError
        expr: max by (namespace, instance, model) (oarlock_routing_error) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Settings of {{ $labels.model }} are not in force on {{ $labels.instance }}; GET /models says why."

      - alert: OarlockShadowDiffers
        expr: |-
          sum by (namespace, model) (rate(oarlock_shadow_total{result=~"different|failed"}[15m]))
            / sum by (namespace, model) (rate(oarlock_shadow_total{result!="skipped"}[15m])) > 0.05
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "The shadow of {{ $labels.model }} differs on {{ $value | humanizePercentage }} of its requests."

      - alert: OarlockReloadingOften
        expr: sum by (namespace, instance, model) (increase(oarlock_model_loads_total{result="ok"}[10m])) > 10
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.model }} keeps going back to idle on {{ $labels.instance }}; raise --max-models-mb."

      - alert: OarlockStoreDown
        expr: oarlock_store_up == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot reach its object store, and serves what it has cached."

      - alert: OarlockKeysFileBroken
        expr: oarlock_keys_file_ok == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot use its --keys-file, so no key can be added or narrowed; its log says why."

# promtool test rules tests/deploy/alert_cases.yml
# Beside each fault is a near miss that must stay quiet.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a server that stays away, not one that restarts
    interval: 1m
    input_series:
      - {series: 'up{job="oarlock", instance="gone"}', values: 1 0x5}
      - {series: 'up{job="oarlock", instance="restarted"}', values: 1 1 1 0 1 1}
      - {series: 'up{job="other", instance="unrelated"}', values: 0x6}
    alert_rule_test:
      - {alertname: OarlockServerDown, eval_time: 2m}
      - alertname: OarlockServerDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: oarlock, instance: gone}
            exp_annotations: {summary: Prometheus cannot reach gone.}

  - name: no server to scrape
    interval: 1m
    alert_rule_test:
      - alertname: OarlockServerDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: oarlock}
            exp_annotations: {summary: Prometheus cannot reach any Oarlock server.}

  - name: a model with no ready version, not one whose newest version failed
    interval: 1m
    input_series:
      - {series: 'oarlock_model_ready{instance="a", model="broken", version="1"}', values: 0x10}
      - {series: 'oarlock_model_ready{instance="b", model="broken", version="1"}', values: 1x10}
      - {series: 'oarlock_model_ready{instance="a", model="kept", version="1"}', values: 1x10}
      - {series: 'oarlock_model_ready{instance="a", model="kept", version="2"}', values: 0x10}
    alert_rule_test:
      - {alertname: OarlockModelDown, eval_time: 4m}
      - alertname: OarlockModelDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, model: broken}
            exp_annotations: {summary: broken has no ready version on a; GET /models says why.}

  - name: the server's errors and shedding, each apart from callers' mistakes
    interval: 1m
    input_series:
      - {series: 'oarlock_requests_total{model="failing", outcome="ok"}', values: 0+920x10}
      - {series: 'oarlock_requests_total{model="failing", outcome="internal"}', values: 0+20x10}
      - {series: 'oarlock_requests_total{model="failing", outcome="timeout"}', values: 0+20x10}
      - {series: 'oarlock_requests_total{model="failing", outcome="unavailable"}', values: 0+20x10}
      - {series: 'oarlock_requests_total{model="failing", outcome="worker_crashed"}', values: 0+20x10}
      - {series: 'oarlock_requests_total{model="busy", outcome="ok"}', values: 0+800x10}
      - {series: 'oarlock_requests_total{model="busy", outcome="overloaded"}', values: 0+200x10}
      - {series: 'oarlock_requests_total{model="fine", outcome="ok"}', values: 0+455x10}
      - {series: 'oarlock_requests_total{model="fine", outcome="invalid_input"}', values: 0+500x10}
      - {series: 'oarlock_requests_total{model="fine", outcome="timeout"}', values: 0+40x10}
      - {series: 'oarlock_requests_total{model="fine", outcome="overloaded"}', values: 0+5x10}
      - {series: 'oarlock_requests_total{model="idle", outcome="internal"}', values: 7x10}
    alert_rule_test:
      - {alertname: OarlockErrorRate, eval_time: 4m}
      - {alertname: OarlockShedding, eval_time: 4m}
      - alertname: OarlockErrorRate
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, model: failing}
            exp_annotations: {summary: failing fails 8% of its requests.}
      - alertname: OarlockShedding
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, model: busy}
            exp_annotations: {summary: busy refuses 20% of its requests; add instances or replicas.}

  - name: workers that keep crashing, not two crashes or an old count
    interval: 1m
    input_series:
      - {series: 'oarlock_worker_restarts_total{instance="a", model="looping"}', values: 0+1x10 10x15}
      - {series: 'oarlock_worker_restarts_total{instance="a", model="unlucky"}', values: 0x4 1 2x20}
      - {series: 'oarlock_worker_restarts_total{instance="a", model="recovered"}', values: 40x25}
    alert_rule_test:
      - alertname: OarlockCrashLoop
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, model: looping}
            exp_annotations: {summary: The workers of looping on a keep restarting.}
      - {alertname: OarlockCrashLoop, eval_time: 22m}

  - name: two slow requests in a hundred, not one in two hundred
    interval: 1m
    input_series:
      - {series: 'oarlock_request_seconds_bucket{model="slow", le="1"}', values: 0+980x15}
      - {series: 'oarlock_request_seconds_bucket{model="slow", le="5"}', values: 0+1000x15}
      - {series: 'oarlock_request_seconds_bucket{model="slow", le="+Inf"}', values: 0+1000x15}
      - {series: 'oarlock_request_seconds_bucket{model="quick", le="1"}', values: 0+995x15}
      - {series: 'oarlock_request_seconds_bucket{model="quick", le="5"}', values: 0+1000x15}
      - {series: 'oarlock_request_seconds_bucket{model="quick", le="+Inf"}', values: 0+1000x15}
    alert_rule_test:
      - {alertname: OarlockSlowRequests, eval_time: 9m}
      - alertname: OarlockSlowRequests
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, model: slow}
            exp_annotations: {summary: The 99th percentile latency of slow is 3s.}

  - name: an audit that found a difference, not those that agreed
    interval: 1m
    input_series:
      - {series: 'oarlock_batch_audits_total{instance="a", model="sly", result="different"}', values: 0 1 1}
      - {series: 'oarlock_batch_audits_total{instance="a", model="honest", result="different"}', values: 0x2}
      - {series: 'oarlock_batch_audits_total{instance="a", model="honest", result="same"}', values: 0+9x2}
    alert_rule_test:
      - alertname: OarlockBatchAudit
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, model: sly}
            exp_annotations: {summary: "An answer of sly depended on its batch mates, so a has stopped batching it."}

  - name: a refused version, not one that was removed again
    interval: 1m
    input_series:
      - {series: 'oarlock_release_refused{instance="a", model="bad", version="2"}', values: 0 1 1}
      - {series: 'oarlock_release_refused{instance="a", model="mended", version="2"}', values: 1 1 0}
    alert_rule_test:
      - alertname: OarlockReleaseRefused
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, model: bad}
            exp_annotations: {summary: "A version of bad was refused on a, and another answers; GET /models says why."}

  - name: routing that stays wrong, not one that waits for an upload
    interval: 1m
    input_series:
      - {series: 'oarlock_routing_error{instance="a", model="typo"}', values: 1x6}
      - {series: 'oarlock_routing_error{instance="a", model="uploading"}', values: 0 0 0 0 1 1 1}
    alert_rule_test:
      - alertname: OarlockRoutingError
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, model: typo}
            exp_annotations: {summary: "Settings of typo are not in force on a; GET /models says why."}

  - name: a shadow that differs, not one that is often skipped
    interval: 1m
    input_series:
      - {series: 'oarlock_shadow_total{model="new", result="different"}', values: 0+10x20}
      - {series: 'oarlock_shadow_total{model="new", result="same"}', values: 0+10x20}
      - {series: 'oarlock_shadow_total{model="busy", result="skipped"}', values: 0+90x20}
      - {series: 'oarlock_shadow_total{model="busy", result="different"}', values: 0x20}
      - {series: 'oarlock_shadow_total{model="busy", result="same"}', values: 0+1x20}
    alert_rule_test:
      - alertname: OarlockShadowDiffers
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: info, model: new}
            exp_annotations: {summary: "The shadow of new differs on 50% of its requests."}

  - name: a model that is evicted again and again, not one that is released often
    interval: 1m
    input_series:
      - {series: 'oarlock_model_loads_total{instance="a", model="evicted", result="ok"}', values: 0+5x10}
      - {series: 'oarlock_model_loads_total{instance="a", model="released", result="ok"}', values: 0 1 1 1 2 2 2 3 3 3 3}
    alert_rule_test:
      - alertname: OarlockReloadingOften
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, model: evicted}
            exp_annotations: {summary: "evicted keeps going back to idle on a; raise --max-models-mb."}

  - name: a store that stays away, not one that blinks
    interval: 1m
    input_series:
      - {series: 'oarlock_store_up{instance="a"}', values: 0x11}
      - {series: 'oarlock_store_up{instance="b"}', values: 1x9 0 0}
    alert_rule_test:
      - alertname: OarlockStoreDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a cannot reach its object store, and serves what it has cached."}

  - name: a keys file that stays broken, not one that is being written
    interval: 1m
    input_series:
      - {series: 'oarlock_keys_file_ok{instance="a"}', values: 0x4}
      - {series: 'oarlock_keys_file_ok{instance="b"}', values: 1x3 0}
    alert_rule_test:
      - alertname: OarlockKeysFileBroken
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "a cannot use its --keys-file, so no key can be added or narrowed; its log says why."

# Oarlock on ./models, with Prometheus and Grafana. docs/deployment.md lists the variables.
name: oarlock

services:
  oarlock:
    build:
      context: .
      target: cpu
    image: oarlock:latest
    pull_policy: build  # Never a registry's image of the same name.
    ports:
      - ${BIND_ADDRESS:-127.0.0.1}:${HTTP_PORT:-8000}:8000
      - ${BIND_ADDRESS:-127.0.0.1}:${GRPC_PORT:-8001}:8001
    environment:
      - OARLOCK_METRICS_PORT=8002  # It needs no key, so it is not published: only Prometheus reaches it.
      # Without a key, the server answers only to localhost and these names, and to no other site's pages.
      - OARLOCK_ALLOWED_HOSTS=${OARLOCK_ALLOWED_HOSTS:-oarlock}
      # Passed on only when set.
      - OARLOCK_API_KEY
      - OARLOCK_ADMIN_KEY
    volumes:
      - ${MODELS_DIR:-./models}:/models:ro
      - cache:/var/cache/oarlock
    tmpfs:
      - /tmp
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    init: true
    stop_grace_period: 75s  # Longer than a request's default deadline.
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports:
      - ${MONITORING_BIND_ADDRESS:-127.0.0.1}:${PROMETHEUS_PORT:-9090}:9090
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.3.1
    ports:
      - ${MONITORING_BIND_ADDRESS:-127.0.0.1}:${GRAFANA_PORT:-3000}:3000
    # Grafana's own default password is "admin". Unless one is given, its admin gets one that nobody knows.
    entrypoint:
      - sh
      - -c
      - |
        export GF_SECURITY_ADMIN_PASSWORD="$${GF_SECURITY_ADMIN_PASSWORD:-$$(head -c 24 /dev/urandom | base64)}"
        exec /run.sh
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_ADMIN_PASSWORD:-}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/oarlock.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    volumes:
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on: [prometheus]
    restart: unless-stopped

volumes:
  cache:
  prometheus:
  grafana:

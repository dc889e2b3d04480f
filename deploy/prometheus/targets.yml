# Each server's --metrics-port. Prometheus rereads this file when it changes.
- targets: ["oarlock:8002"]

# One address per server. Prometheus rereads this file when it changes.
- targets: ["oarlock:8000"]

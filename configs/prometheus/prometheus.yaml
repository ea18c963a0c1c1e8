# Each daemon needs `metrics: 0.0.0.0:9469`, or an address of its own that Prometheus can reach.
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: kafka-enforcer
    scrape_interval: 15s
    static_configs:
      - targets: ["broker-1:9469", "broker-2:9469", "broker-3:9469"]

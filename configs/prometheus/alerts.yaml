# A parent's series count its children too, so the rules on sums take only the top level.
groups:
  - name: kafka-enforcer
    rules:
      - alert: KafkaEnforcerDown
        expr: up{job="kafka-enforcer"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: The daemon does not answer. Old connections keep their limits, and new ones are not classed.

      - alert: KafkaEnforcerFault
        expr: kafka_enforcer_faults > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Something is amiss that the daemon cannot repair. /healthz and `status` say what.

      - alert: KafkaEnforcerReloadFailed
        expr: kafka_enforcer_config_last_reload_successful == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The file was refused, and a restart would fail on it. `reload` says why.

      - alert: KafkaEnforcerReservationMissed
        expr: |
          rate(kafka_enforcer_class_below_reservation_seconds_total[5m]) > 0.1
          and on (job, instance) kafka_enforcer_enforcing == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The class wants more, and gets less than its reservation. Is `capacity` more than the link carries?

      - alert: KafkaEnforcerClientsNearTimeout
        expr: |
          avg_over_time(kafka_enforcer_class_connections_near_timeout{parent=""}[5m]) > 0.5
          and on (job, instance) kafka_enforcer_enforcing == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Connections in this class are so slow that their clients may time out.

      - alert: KafkaEnforcerDropping
        expr: rate(kafka_enforcer_class_dropped_packets_total{parent=""}[5m]) > 10
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The class's queue overflows, so its senders' windows cannot be lowered.

      - alert: KafkaEnforcerUnidentifiedTraffic
        expr: rate(kafka_enforcer_unidentified_bytes_total[5m]) > 0.1 * kafka_enforcer_link_usable_bytes_per_second
        for: 15m
        labels: { severity: info }
        annotations:
          summary: Over a tenth of the link has no known client. Does a TLS listener lack the agent?

      - alert: KafkaEnforcerConfigurationsDiffer
        expr: count by (job) (count_values by (job) ("hash", kafka_enforcer_config_hash)) > 1
        for: 30m
        labels: { severity: info }
        annotations:
          summary: The brokers of this job do not all run the same file.

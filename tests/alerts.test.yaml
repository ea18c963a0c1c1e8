# For `promtool test rules`. One broker is well, one is ill, and one only observes.
rule_files: [../configs/prometheus/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="kafka-enforcer", instance="well"}', values: 1x40 }
      - { series: 'up{job="kafka-enforcer", instance="ill"}', values: 0x40 }
      - { series: 'kafka_enforcer_faults{job="kafka-enforcer", instance="well"}', values: 0x40 }
      - { series: 'kafka_enforcer_faults{job="kafka-enforcer", instance="ill"}', values: 1x40 }
      - { series: 'kafka_enforcer_enforcing{job="kafka-enforcer", instance="well"}', values: 1x40 }
      - { series: 'kafka_enforcer_enforcing{job="kafka-enforcer", instance="ill"}', values: 1x40 }
      - { series: 'kafka_enforcer_config_last_reload_successful{job="kafka-enforcer", instance="well"}', values: 1x40 }
      - { series: 'kafka_enforcer_config_last_reload_successful{job="kafka-enforcer", instance="ill"}', values: 0x40 }
      - { series: 'kafka_enforcer_config_hash{job="kafka-enforcer", instance="well"}', values: 7x40 }
      - { series: 'kafka_enforcer_config_hash{job="kafka-enforcer", instance="ill"}', values: 8x40 }
      - { series: 'kafka_enforcer_link_usable_bytes_per_second{job="kafka-enforcer", instance="well"}', values: 1000x40 }
      - { series: 'kafka_enforcer_link_usable_bytes_per_second{job="kafka-enforcer", instance="ill"}', values: 1000x40 }
      - { series: 'kafka_enforcer_unidentified_bytes_total{job="kafka-enforcer", instance="well"}', values: 0+3000x40 }
      - { series: 'kafka_enforcer_unidentified_bytes_total{job="kafka-enforcer", instance="ill"}', values: 0+9000x40 }
      - { series: 'kafka_enforcer_class_below_reservation_seconds_total{job="kafka-enforcer", instance="well", class="pay", parent=""}', values: 0+3x40 }
      - { series: 'kafka_enforcer_class_below_reservation_seconds_total{job="kafka-enforcer", instance="ill", class="pay", parent=""}', values: 0+30x40 }
      - { series: 'kafka_enforcer_class_connections_near_timeout{job="kafka-enforcer", instance="well", class="pay", parent=""}', values: 0x40 }
      - { series: 'kafka_enforcer_class_connections_near_timeout{job="kafka-enforcer", instance="ill", class="pay", parent=""}', values: 2x40 }
      - { series: 'kafka_enforcer_class_dropped_packets_total{job="kafka-enforcer", instance="well", class="pay", parent=""}', values: 0+60x40 }
      - { series: 'kafka_enforcer_class_dropped_packets_total{job="kafka-enforcer", instance="ill", class="pay", parent=""}', values: 0+6000x40 }
      - { series: 'kafka_enforcer_enforcing{job="kafka-enforcer", instance="observer"}', values: 0x40 }
      - { series: 'kafka_enforcer_class_below_reservation_seconds_total{job="kafka-enforcer", instance="observer", class="pay", parent=""}', values: 0+30x40 }
      - { series: 'kafka_enforcer_class_connections_near_timeout{job="kafka-enforcer", instance="observer", class="pay", parent=""}', values: 2x40 }
    alert_rule_test:
      - alertname: KafkaEnforcerDown
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning, job: kafka-enforcer, instance: ill }
            exp_annotations:
              summary: The daemon does not answer. Old connections keep their limits, and new ones are not classed.
      - alertname: KafkaEnforcerFault
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning, job: kafka-enforcer, instance: ill }
            exp_annotations:
              summary: Something is amiss that the daemon cannot repair. /healthz and `status` say what.
      - alertname: KafkaEnforcerReloadFailed
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning, job: kafka-enforcer, instance: ill }
            exp_annotations:
              summary: The file was refused, and a restart would fail on it. `reload` says why.
      - alertname: KafkaEnforcerReservationMissed
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: critical, job: kafka-enforcer, instance: ill, class: pay }
            exp_annotations:
              summary: The class wants more, and gets less than its reservation. Is `capacity` more than the link carries?
      - alertname: KafkaEnforcerClientsNearTimeout
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning, job: kafka-enforcer, instance: ill, class: pay }
            exp_annotations:
              summary: Connections in this class are so slow that their clients may time out.
      - alertname: KafkaEnforcerDropping
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning, job: kafka-enforcer, instance: ill, class: pay }
            exp_annotations:
              summary: The class's queue overflows, so its senders' windows cannot be lowered.
      - alertname: KafkaEnforcerUnidentifiedTraffic
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: info, job: kafka-enforcer, instance: ill }
            exp_annotations:
              summary: Over a tenth of the link has no known client. Does a TLS listener lack the agent?
      - alertname: KafkaEnforcerConfigurationsDiffer
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: info, job: kafka-enforcer }
            exp_annotations:
              summary: The brokers of this job do not all run the same file.

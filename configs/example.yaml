# yaml-language-server: $schema=schema.json
# docs/configuration.md explains every key.
interface: eth0
capacity: 1 Gbit/s # the link's sustained speed, or { in: …, out: … }
mode: enforce # or observe, to count without holding anything back
listeners:
  - port: 9092
  - { port: 9091, role: replication }
  - { port: 9093, role: controller }
log_dirs: [/var/lib/kafka] # where topic ids get their names
kafka: # for groups whose coordinator is another broker
  bootstrap: localhost:9092
metrics: 127.0.0.1:9469 # for Prometheus

classes:
  # The first class that matches wins.
  - name: etl
    match:
      - user: etl
      - { client_id: "spark-*", source: 10.8.0.0/16 }
    limit: 60 MB/s
    burst: 100 MB

  # Without a match of its own, a parent matches what its children do.
  - name: payments
    reservation: 30 MB/s
    weight: 4
    classes:
      - name: orders
        match: { topic: "orders*" }
        reservation: { produce: 20 MB/s }
      - name: ledger
        match: { group: [ledger, "audit-*"] }
        reservation: { fetch: 10 MB/s }

  # Consumers that are catching up borrow, and do not starve those that keep up.
  - name: catching-up
    match: { lag_above: 100000 records, not: { topic: "__*" } }
    soft_limit: 20%

  # The broker's own uploads.
  - name: tiered-storage
    match: { destination: 10.20.0.0/16 }
    limit: { fetch: 20 MB/s }

  # Every level has a default. Write it only to give it a contract.
  - name: default
    reservation: 5 MB/s
    each: { by: application, limit: 50 MB/s }

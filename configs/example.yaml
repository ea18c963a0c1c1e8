# Every key that this version takes. docs/configuration.md explains them.
interface: eth0
capacity: 1 Gbit/s # the link's sustained speed, or { in: …, out: … }
listeners:
  - port: 9092
log_dirs: [/var/lib/kafka] # where topic ids get their names

classes:
  # The first class that matches wins.
  - name: etl
    match:
      - topic: "clickstream-*"
      - { client_id: "spark-*", source: 10.8.0.0/16 }
    limit: 60 MB/s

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

  # Every level has a default. Write it only to give it a contract.
  - name: default
    reservation: 5 MB/s

"""librdkafka at its default settings, flat out until it is killed.

Ten times a second it prints its bytes, errors and assignments so far.
"""

import os
import sys
import threading
import time
from dataclasses import dataclass
from typing import Any

from confluent_kafka import Consumer, KafkaError, Message, Producer


@dataclass
class Counts:
    size: int = 0
    errors: int = 0
    assignments: int = 0

    def add(self, error: KafkaError | None, message: Message) -> None:
        if error is None:
            self.size += len(message)
        else:
            self.errors += 1
            if self.errors <= 3:
                print(error, file=sys.stderr)

    def assign(self, *_: object) -> None:
        self.assignments += 1

    def report(self) -> None:
        while True:
            print(self.size, self.errors, self.assignments, flush=True)
            time.sleep(0.1)


def produce(settings: dict[str, Any], topic: str, counts: Counts) -> None:
    producer = Producer(settings)
    value = os.urandom(1024)
    while True:
        try:
            producer.produce(topic, value, on_delivery=counts.add)
            producer.poll(0)
        except BufferError:
            producer.poll(0.01)


def consume(settings: dict[str, Any], topic: str, group: str, counts: Counts) -> None:
    consumer = Consumer({**settings, "group.id": group, "auto.offset.reset": "earliest"})
    consumer.subscribe([topic], on_assign=counts.assign)
    while True:
        for message in consumer.consume(500, 0.1):
            counts.add(message.error(), message)


def main() -> None:
    direction, bootstrap, topic, group, user, password, authority, certificate = sys.argv[1:]
    settings = {
        "bootstrap.servers": bootstrap,
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "SCRAM-SHA-256",
        "sasl.username": user,
        "sasl.password": password,
    }
    if authority:
        settings |= {"security.protocol": "SASL_SSL", "ssl.ca.location": authority}
    if certificate:
        settings = {key: value for key, value in settings.items() if not key.startswith("sasl")}
        settings |= {
            "security.protocol": "SSL",
            "ssl.certificate.location": certificate,
            "ssl.key.location": certificate,
        }
    counts = Counts()
    threading.Thread(target=counts.report, daemon=True).start()
    if direction == "produce":
        produce(settings, topic, counts)
    else:
        consume(settings, topic, group, counts)


if __name__ == "__main__":
    main()

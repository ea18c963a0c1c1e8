"""librdkafka at its default settings, flat out until it is killed."""

import os
import sys
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer


def check(error: KafkaError | None, _message: Message | None = None) -> None:
    if error is not None:
        raise KafkaException(error)


def produce(settings: dict[str, Any], topic: str) -> None:
    producer = Producer(settings)
    value = os.urandom(1024)
    while True:
        try:
            producer.produce(topic, value, on_delivery=check)
            producer.poll(0)
        except BufferError:
            producer.poll(0.01)


def consume(settings: dict[str, Any], topic: str, group: str) -> None:
    consumer = Consumer({**settings, "group.id": group, "auto.offset.reset": "earliest"})
    consumer.subscribe([topic])
    while True:
        for message in consumer.consume(500, 0.1):
            check(message.error())


def main() -> None:
    direction, bootstrap, topic, group, user, password = sys.argv[1:]
    settings = {
        "bootstrap.servers": bootstrap,
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "SCRAM-SHA-256",
        "sasl.username": user,
        "sasl.password": password,
    }
    if direction == "produce":
        produce(settings, topic)
    else:
        consume(settings, topic, group)


if __name__ == "__main__":
    main()

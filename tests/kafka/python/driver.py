"""confluent-kafka: MODE SETTINGS TOPIC. `produce` and `consume` take and give lines of KEY:VALUE."""

import signal
import sys
import threading
from pathlib import Path

from confluent_kafka import Consumer, KafkaException, Producer


def produce(settings, topic):
    failures = []
    producer = Producer(settings)
    if "transactional.id" in settings:
        producer.init_transactions()
    for line in sys.stdin:
        key, value = line.rstrip("\n").split(":", 1)
        producer.produce(topic, value, key, on_delivery=lambda error, _: error and failures.append(error))
        producer.poll(0)
    producer.flush()
    if failures:
        raise KafkaException(failures[0])


def consume(settings, topic):
    stopped = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopped.set())
    consumer = Consumer(settings)
    consumer.subscribe([topic])
    while not stopped.is_set():
        if (record := consumer.poll(0.2)) is None:
            continue
        if record.error():
            raise KafkaException(record.error())
        print(record.partition(), record.offset(), f"{record.key().decode()}:{record.value().decode()}", flush=True)
    consumer.close()


if __name__ == "__main__":
    mode, path, topic = sys.argv[1:]
    settings = dict(line.split("=", 1) for line in Path(path).read_text().splitlines())
    {"produce": produce, "consume": consume}[mode](settings, topic)

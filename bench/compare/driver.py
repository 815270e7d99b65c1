"""Talks to a program that loads one system through that system's own client.

There is one in Rust (`bench/load`), one in Java and one in Go. Each takes a command on a line, with tabs between its
words, and answers with a line of JSON. It lives as long as the system does, so that a JVM stays warm.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from cluster import CAUCE, Cluster

from .process import Process

HEADER = struct.Struct(">qqHH")


class Record(NamedTuple):
    """How the drivers are given payments, and give back outputs: a HEADER, the key and the value."""

    arrival_us: int
    timestamp: int
    key: bytes
    value: bytes


def write_records(path: Path, records: Iterable[Record]) -> None:
    with path.open("wb") as file:
        for arrival, timestamp, key, value in records:
            file.write(HEADER.pack(arrival, timestamp, len(key), len(value)) + key + value)


def parse_records(data: bytes) -> Iterator[Record]:
    end = 0
    while end < len(data):
        arrival, timestamp, key_size, value_size = HEADER.unpack_from(data, end)
        key_at = end + HEADER.size
        value_at, end = key_at + key_size, key_at + key_size + value_size
        yield Record(arrival, timestamp, data[key_at:value_at], data[value_at:end])


class Driver:
    """A `rate` is in records a second, and 0 sends as fast as they are taken."""

    def __init__(self, process: Process) -> None:
        self.process = process

    def create(self, topic: str, partitions: int) -> None:
        self.process.ask("create", topic, partitions)

    def delete(self, topic: str) -> None:
        self.process.ask("delete", topic)

    def produce(self, topic: str, records: int, size: int, keys: int, rate: int) -> dict[str, float]:
        """Returns the `seconds` until the last acknowledgement, and at a rate the `p99` from when a record was due.

        That leaves out the first fifth of the records, which wait for connections and for a new topic's followers.
        """
        return dict(self.process.ask("produce", topic, records, size, keys, rate))

    def repeat(self, topic: str, value: Path, records: int) -> float:
        """Sends one value again and again, and returns the seconds that it took. Only Cauce's own driver has this."""
        return float(self.process.ask("repeat", topic, value, records)["seconds"])

    def decide(self, topic: str, function: str, calls: int, cards: int, rate: int, with_ids: bool) -> float:
        """Returns the p99, as `produce` counts it. Likewise only Cauce's."""
        return float(self.process.ask("decide", topic, function, calls, cards, rate, int(with_ids))["p99"])

    def read(self, topic: str) -> dict[str, float]:
        """Reads from the start to the end. Returns the `seconds`, the `records` and their values' `bytes`."""
        return dict(self.process.ask("read", topic))

    def pay(
        self,
        topics: tuple[str, str],
        payments: Path,
        shift: int,
        rate: int,
        expected: int,
        meanwhile: Callable[[], None],
    ) -> tuple[float, bytes]:
        """Sends payments to the first topic, `shift` ms later in event time, and reads the second from its end.

        Returns the seconds until the last output, and all that came, shifted back. Arrivals count from the first send.
        """
        outputs = self.process.log.with_name("outputs")
        self.process.ask("pay", *topics, payments, shift, rate, expected, outputs)
        meanwhile()
        seconds, data = self.process.hear()["seconds"], outputs.read_bytes()
        outputs.unlink()
        return seconds, data


@contextmanager
def driver_of(cluster: Cluster) -> Iterator[Driver]:
    """Cauce's own."""
    with ExitStack() as stack:
        program, context = CAUCE.with_name("cauce-load"), cluster.folder / "context.toml"
        yield Driver(Process(stack, cluster.folder / "driver.log", program, context, "none"))

#!/usr/bin/env python3
"""Measures what schemas and the archive cost against their targets, and exits with 1 if any is missed.

Each benchmark starts its own three brokers under $TMPDIR, which should be a real disk with 20 GB free. `s3` needs
$CAUCE_MINIO to name MinIO's program. Run `cargo build --release --package cauce --package cauce-load` first.
"""

import base64
import json
import os
import re
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from cluster import Cluster, Failure, wait_until
from compare.driver import Driver, driver_of
from compare.process import Process, free_ports, is_listening
from runner import GB, MB, MIB, listed, main, report

ROUNDS = 7
PARTITIONS = 6
RECORD_BYTES = 1024
# How far two medians of the same work differ.
NOISE = 0.1

PAYMENT = {
    "id": "0b9e1c52-7d4f-4a86-b1a3-5c2f8e6d9a70",
    "card": "4000001234567899",
    "terminal": "terminal-004711",
    "merchant": "Corner Shop, Main Street",
    "currency": "EUR",
    "cents": 1250,
    "time": 1740821400000,
    "online": False,
}


def schemas() -> dict[str, str]:
    """Those of the payment, by the extension of their files."""
    spellings = {str: ("string",) * 3, int: ("integer", "long", "int64"), bool: ("boolean", "boolean", "bool")}
    types = {name: spellings[type(value)] for name, value in PAYMENT.items()}
    properties = {name: {"type": of} for name, (of, _, _) in types.items()}
    fields = [{"name": name, "type": of} for name, (_, of, _) in types.items()]
    declarations = (f"{of} {name} = {number};" for number, (name, (_, _, of)) in enumerate(types.items(), 1))
    return {
        "json": json.dumps({"type": "object", "properties": properties, "required": list(properties)}),
        "avsc": json.dumps({"type": "record", "name": "Payment", "fields": fields}),
        "proto": f'syntax = "proto3"; message Payment {{ {" ".join(declarations)} }}',
    }


def create(cluster: Cluster, topic: str, extension: str | None) -> Path:
    """Returns a file with the payment as that topic stores it."""
    cluster.run("topic", "create", topic, "--partitions", PARTITIONS, "--retention-bytes", "1GiB")
    if extension:
        (schema := cluster.folder / f"payment.{extension}").write_text(schemas()[extension])
        cluster.run("schema", "register", topic, schema)
    cluster.produce(topic, [{"value": json.dumps(PAYMENT, separators=(",", ":"))}])
    value = cluster.run("consume", topic, "--raw", "--count", 1)["value"]
    path = cluster.folder / f"{topic}.value"
    path.write_bytes(value.encode() if isinstance(value, str) else base64.b64decode(value["base64"]))
    return path


def cost(cluster: Cluster, driver: Driver, topic: str, value: Path, records: int) -> tuple[float, float]:
    """Records a second, and the brokers' microseconds for each."""
    before = sum(broker.cpu_seconds() for broker in cluster.brokers.values())
    seconds = driver.repeat(topic, value, records)
    return records / seconds, (sum(broker.cpu_seconds() for broker in cluster.brokers.values()) - before) / records * MB


def medians(costs: list[tuple[float, float]]) -> tuple[float, float]:
    rate, micros = map(median, zip(*costs))
    return rate, micros


def unaffected(cluster: Cluster, scale: float) -> bool:
    """a topic without a schema is no slower, within a tenth, once other topics have schemas"""
    records, value = round(2_000_000 * scale), create(cluster, "plain", None)
    for extension in schemas():
        create(cluster, extension, extension)
    empty, filled = [], []
    with driver_of(cluster) as driver:
        for _ in range(ROUNDS):
            filled.append(cost(cluster, driver, "plain", value, records))
            for extension in schemas():
                cluster.run("schema", "delete", extension, "--force")
                cluster.run("schema", "delete", extension, "--force", "--permanent")
            empty.append(cost(cluster, driver, "plain", value, records))
            for extension in schemas():
                cluster.run("schema", "register", extension, cluster.folder / f"payment.{extension}")
    for name, (rate, micros) in (("an empty registry", medians(empty)), ("schemas on other topics", medians(filled))):
        report(f"with {name}: {rate:,.0f} records a second, at {micros:.2f} µs each")
    return medians(filled)[0] >= (1 - NOISE) * medians(empty)[0]


def validation(cluster: Cluster, scale: float) -> bool:
    """every record is taken, and what checking it costs is stated"""
    records = round(1_000_000 * scale)
    create(cluster, "plain", None)
    with driver_of(cluster) as driver:
        for extension in schemas():
            value = create(cluster, extension, extension)
            rounds = [[cost(cluster, driver, it, value, records) for it in ("plain", extension)] for _ in range(ROUNDS)]
            (plain_rate, plain_micros), (rate, micros) = (medians(list(costs)) for costs in zip(*rounds))
            report(
                f".{extension}, {value.stat().st_size} bytes: {rate:,.0f} records a second against {plain_rate:,.0f} "
                f"unchecked, so {rate / plain_rate:.0%}; {micros - plain_micros:.2f} µs more for each"
            )
    return True


def fill(cluster: Cluster, driver: Driver, topic: str, size: float, archived: bool) -> None:
    options = ("--archive", "--retention", "1s", "--archive-interval", "1s") if archived else ()
    cluster.run("topic", "create", topic, "--partitions", PARTITIONS, *options)
    driver.produce(topic, round(size / RECORD_BYTES), RECORD_BYTES, 0, 0)

    def has_left() -> bool:
        return all(it["local_start"] == it["end"] for it in cluster.run("topic", "describe", topic)["partitions"])

    wait_until("the records to leave the disks", lambda: not archived or has_left(), 600)


def read_rate(driver: Driver, topic: str, size: float) -> float:
    read = driver.read(topic)
    if read["records"] != round(size / RECORD_BYTES):
        raise Failure(f"{topic} gave {read['records']:,} records")
    return read["bytes"] / read["seconds"] / MB


def restart(cluster: Cluster) -> None:
    cluster.run("dev", "down", "--dir", cluster.folder)
    cluster.up()
    cluster.settle()


def replay(cluster: Cluster, scale: float) -> bool:
    """reading from a folder's archive runs at half the local rate or better, in constant memory"""
    sizes = {"local": 2 * GB * scale, "archived": 2 * GB * scale, "short": 0.4 * GB * scale}
    with driver_of(cluster) as driver:
        for topic, size in sizes.items():
            fill(cluster, driver, topic, size, topic != "local")
        cluster.settle()
        rounds = [[read_rate(driver, it, sizes[it]) for it in ("local", "archived")] for _ in range(ROUNDS)]
    local, archived = zip(*rounds)
    report(f"local: {listed(local, '.0f')} MB/s; archived: {listed(archived, '.0f')} MB/s")
    report(f"medians of {median(local):.0f} and {median(archived):.0f}, so {median(archived) / median(local):.0%}")

    peaks = []
    for topic in ("short", "archived"):
        restart(cluster)
        with driver_of(cluster) as driver:
            read_rate(driver, topic, sizes[topic])
        peaks.append(max(broker.peak_resident_bytes() for broker in cluster.brokers.values()))
        report(f"a broker's highest peak after reading {sizes[topic] / GB:g} GB: {peaks[-1] / MIB:.0f} MiB")
    return bool(median(archived) >= median(local) / 2) and peaks[1] <= 1.25 * peaks[0]


def s3(cluster: Cluster, scale: float) -> bool:
    """likewise from MinIO, which shares the cores"""
    if not (program := os.environ.get("CAUCE_MINIO")):
        raise Failure("CAUCE_MINIO is not set")
    [port], key, data = free_ports(1), "cauce-bench", cluster.folder / "minio"
    (data / "archive").mkdir(parents=True)
    settings = (f"MINIO_ROOT_USER={key}", f"MINIO_ROOT_PASSWORD={key}", "MINIO_UPDATE=off", "MINIO_BROWSER=off")
    with ExitStack() as stack:
        server = (program, "server", "--quiet", "--address", f"127.0.0.1:{port}", data)
        Process(stack, cluster.folder / "minio.log", "env", "-i", f"HOME={cluster.folder}", *settings, *server)
        wait_until("MinIO to listen", lambda: is_listening(port))
        location = f'url = "s3://archive"\nendpoint = "http://127.0.0.1:{port}"\n'
        location += f'access_key_id = "{key}"\nsecret_access_key = "{key}"'
        for config in (broker.config for broker in cluster.brokers.values()):
            config.write_text(re.sub(r"(?m)^url = .*", location, config.read_text()))
        restart(cluster)
        return replay(cluster, scale)


if __name__ == "__main__":
    sys.exit(main(__doc__, unaffected, validation, replay, s3))

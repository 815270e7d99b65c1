"""The rows that only write and read."""

import itertools
import os
from functools import cache
from typing import NamedTuple

from cluster import Failure
from runner import MB

from . import settings
from .cauce import Cauce
from .jetstream import JetStream
from .kafka import Kafka
from .machine import Disk, evict, measure_disk
from .payments import CARDS
from .results import Figure, Goal, Plan, Row, either, lead_goal
from .settings import BULK_CLIENT, BULK_JVM, PROMPT_CLIENT, PROMPT_JVM, Jvm, Settings
from .system import BROKERS, PARTITIONS, Contender, Log

LARGE_BYTES, SMALL_BYTES = 1024, 100
RUN_SECONDS = 10
PACED_SECONDS = 15
RECORDS_MIN = 1000
DISK_SHARE = 0.8

topic_numbers = itertools.count()


def contenders(client: Settings, jvm: Jvm) -> dict[str, Contender[Log]]:
    everyone: list[Contender[Log]] = [
        Contender("Cauce", Cauce),
        Contender("Cauce, Kafka's client", lambda stack: Cauce(stack, (client, jvm))),
        Contender("Kafka", lambda stack: Kafka(stack, settings.KAFKA, client, jvm)),
        Contender("Kafka, synced", lambda stack: Kafka(stack, settings.KAFKA_SYNCED, client, jvm)),
        Contender("JetStream", lambda stack: JetStream(stack, settings.JETSTREAM)),
        Contender("JetStream, synced", lambda stack: JetStream(stack, settings.JETSTREAM_SYNCED)),
    ]
    return {contender.name: contender for contender in everyone}


def without_synced_peers(everyone: dict[str, Contender[Log]]) -> list[Contender[Log]]:
    return [contender for name, contender in everyone.items() if not name.endswith("synced")]


class Run(NamedTuple):
    produced: dict[str, float]
    # Of each reading: from the page cache, and then from the disk.
    read_seconds: list[float]


def write_and_read(system: Log, records: int, size: int, keys: int = 0, rate: int = 0, cold: bool = False) -> Run:
    def read_back() -> float:
        read = system.driver.read(topic)
        if (read["records"], read["bytes"]) != (records, records * size):
            raise Failure(f"{records:,} records of {size} bytes were acknowledged, and it read back {read}")
        return read["seconds"]

    topic = f"log-{next(topic_numbers)}"
    system.driver.create(topic, PARTITIONS)
    produced = system.driver.produce(topic, records, size, keys, rate)
    # A system that does not sync is given the time to write, off the clock.
    os.sync()
    read_seconds = [read_back()]
    if cold:
        evict(system.folder)
        read_seconds.append(read_back())
    system.driver.delete(topic)
    os.sync()
    return Run(produced, read_seconds)


def flood(plan: Plan, contender: Contender[Log], size: int, keys: int, cold: bool) -> tuple[int, list[Run]]:
    """The warm-up also finds how many records make a run."""
    records, run_seconds = RECORDS_MIN, RUN_SECONDS * plan.scale

    def warm_up() -> float:
        nonlocal records
        seconds = write_and_read(system, records, size, keys).produced["seconds"]
        records = max(RECORDS_MIN, round(records * min(20, run_seconds / seconds)))
        return seconds

    with contender.running() as system:
        plan.warm_up(system, warm_up)
        return records, plan.repeat(lambda: write_and_read(system, records, size, keys, cold=cold))


class Bulk(NamedTuple):
    produce: Figure
    warm: Figure
    cold: Figure
    disk: Disk


@cache
def bulk(plan: Plan) -> Bulk:
    figures = [Figure(title, "MB/s", True) for title in ("Produce 1 KiB", "Replay, warm", "Replay, cold")]
    disks = [measure_disk(plan.scaled(256))]
    for contender in contenders(BULK_CLIENT, BULK_JVM).values():
        with plan.attempt(f"{contender.name} with large records"):
            records, runs = flood(plan, contender, LARGE_BYTES, keys=0, cold=True)
            for figure, times in zip(figures, zip(*([run.produced["seconds"], *run.read_seconds] for run in runs))):
                figure.add(contender.name, [records * LARGE_BYTES / MB / seconds for seconds in times])
        # Its rate drifts, so the limit is the best of the readings on both sides of Cauce's runs.
        if contender.name == "Cauce":
            disks.append(measure_disk(plan.scaled(256)))
    write, read, sync = zip(*disks)
    return Bulk(figures[0], figures[1], figures[2], Disk(max(write), max(read), min(sync)))


def disk_goal(figure: Figure, limit: float) -> Goal:
    share = figure.of("Cauce") / limit
    return Goal(f"{share:.0%} of the disk's {limit:,.0f} MB/s, for a goal of {DISK_SHARE:.0%}", share >= DISK_SHARE)


def produce_synced(plan: Plan) -> Row:
    figure, _, _, disk = bulk(plan)
    level = either(lead_goal(figure, "Kafka", 1), disk_goal(figure, disk.write_megabytes_per_second / BROKERS))
    goals = [lead_goal(figure, "Kafka, synced", 1.5), lead_goal(figure, figure.best("JetStream"), 1), level]
    return Row(figure.lead("Kafka, synced"), goals, [figure])


def produce_small(plan: Plan) -> Row:
    figure = Figure("Produce 100 bytes with keys", "records/s", True)
    for contender in without_synced_peers(contenders(BULK_CLIENT, BULK_JVM)):
        with plan.attempt(f"{contender.name} with small records"):
            records, runs = flood(plan, contender, SMALL_BYTES, CARDS, cold=False)
            figure.add(contender.name, [records / run.produced["seconds"] for run in runs])
    return Row(figure.lead("Kafka"), [lead_goal(figure, "Kafka", 1.5)], [figure])


def paced_p99(plan: Plan, contender: Contender[Log], rate: int) -> list[float]:
    def run() -> dict[str, float]:
        return write_and_read(system, plan.scaled(rate * PACED_SECONDS), LARGE_BYTES, rate=rate).produced

    with contender.running() as system:
        plan.warm_up(system, lambda: run()["seconds"])
        return plan.repeat(lambda: 1000 * run()["p99"])


def produce_p99(plan: Plan) -> Row:
    peaks, _, _, disk = bulk(plan)
    everyone = without_synced_peers(contenders(PROMPT_CLIENT, PROMPT_JVM))
    slowest = min(peaks.of(contender.name) for contender in everyone if contender.name in peaks.runs)
    rate = round(slowest * MB / LARGE_BYTES / 2)
    lingering = contenders(settings.LINGERING_CLIENT, PROMPT_JVM)["Kafka"]
    everyone.append(Contender("Kafka, lingering", lingering.start))
    figure = Figure(f"Produce p99 at {rate:,} records/s", "ms", False)
    for contender in everyone:
        with plan.attempt(f"{contender.name} at a fixed rate"):
            figure.add(contender.name, paced_p99(plan, contender, rate))
    best = figure.best("Kafka")
    ours, theirs = figure.of("Cauce"), figure.of(best)
    text = f"{ours:.2f} ms, for a goal of Kafka's {theirs:.2f} ms and one sync of {disk.sync_ms:.2f} ms"
    return Row(figure.lead(best), [Goal(text, ours <= theirs + disk.sync_ms)], [figure])


def replay(plan: Plan) -> Row:
    _, warm, cold, disk = bulk(plan)
    when_warm = lead_goal(warm, "Kafka", 1.2)
    when_cold = either(lead_goal(cold, "Kafka", 1.2), disk_goal(cold, disk.read_megabytes_per_second))
    goals = [goal._replace(text=f"{when}, {goal.text}") for when, goal in (("warm", when_warm), ("cold", when_cold))]
    return Row(warm.lead("Kafka"), goals, [warm, cold])

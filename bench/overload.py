#!/usr/bin/env python3
"""Measures memory under overload and the isolation of groups against their targets, and exits with 1 if any is missed.

Each benchmark starts its own three brokers under $TMPDIR, which should be a real disk with 40 GB free.
$CAUCE names the binary and $CAUCE_GUESTS the folder of example functions. Needs Linux and Python 3.11.
"""

import json
import math
import re
import select
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from statistics import median

from cluster import GUESTS, Cluster, Failure, wait_until
from deaf_client import FETCH_BYTES, unread_fetches
from runner import GB, MB, MIB, listed, load_data, main, report

FLOOD_FACTOR = 10
FLOOD_PRODUCERS = 20
DATA_PARTITIONS = 3
# To each broker. Four use up its room for answers, so the rest contend for it.
DEAF_CONNECTIONS = 8
READ_SECONDS_MAX = 60
RECORDS_PER_SECOND = 500
WARM_UP_SECONDS = 1
STUCK_PARTITIONS = 12


def within_budgets(cluster: Cluster) -> bool:
    cluster.check_alive()
    peaks = [broker.peak_resident_bytes() / MIB for broker in cluster.brokers.values()]
    budgets = [broker.budget_bytes() / MIB for broker in cluster.brokers.values()]
    report(f"peaks so far: {listed(peaks, '.0f')} MiB, of budgets of {listed(budgets, '.0f')} MiB")
    return all(peak <= budget for peak, budget in zip(peaks, budgets))


def stored_records(cluster: Cluster) -> int:
    """Counts the expired ones too."""
    names = [json.loads(line)["name"] for line in cluster.output("topic", "list").splitlines()]
    topics = (cluster.run("topic", "describe", name) for name in names)
    return sum(partition["end"] for topic in topics for partition in topic["partitions"])


def flood(cluster: Cluster, scale: float) -> bool:
    """producers that offer ten times what the cluster can take leave each broker within its memory budget"""
    measured = cluster.run("bench", "--duration", f"{max(1, round(10 * scale))}s", "--retention-bytes", "2GiB")
    capacity, size = measured["produce"]["records_per_second"], measured["record_bytes"]
    report(f"capacity: {capacity * size / MB:,.1f} MB/s")
    cluster.settle()

    rate = math.ceil(FLOOD_FACTOR * capacity / FLOOD_PRODUCERS)
    # They are killed instead of timed: `cauce bench` goes on until it has sent all that was due, ten times as long.
    options = ("--rate", rate, "--duration", "1h", "--retention-bytes", "256MiB")
    began = time.monotonic()
    with ExitStack() as stack:
        producers = [
            stack.enter_context(cluster.spawn("bench", *options, stderr=subprocess.PIPE))
            for _ in range(FLOOD_PRODUCERS)
        ]
        # Each says one line when it has its topic, or has failed.
        said = [producer.stderr.readline() for producer in producers if producer.stderr]
        started = time.monotonic() - began
        time.sleep(max(2, 30 * scale))
        seconds = time.monotonic() - began
        failed = [(first, producer) for first, producer in zip(said, producers) if producer.poll() is not None]
        errors = [(first + producer.communicate()[1]).strip().rpartition("\n")[2] for first, producer in failed]
    # Counted afterwards, since asking for each topic's end during the flood would prolong it.
    achieved = stored_records(cluster) / seconds
    report(f"offered {rate * FLOOD_PRODUCERS * size / MB:,.1f} MB/s, achieved {achieved * size / MB:,.1f} MB/s")
    report(
        f"{FLOOD_PRODUCERS} producers had all started after {started:.1f} s, and {len(errors)} failed in {seconds:.0f} s"
    )
    for error in sorted(set(errors)):
        report(f"  {error}")
    # A producer that has given up offers nothing, so the load was less than it should be.
    return within_budgets(cluster) and achieved > 0 and not errors


def keep_reading(cluster: Cluster, records: int, seconds: float) -> str:
    """Reads the start of each partition in turn, and so from each broker, for at least `seconds`."""
    times: list[float] = []
    while sum(times) < seconds or len(times) < DATA_PARTITIONS:
        command = cluster.command("consume", "data", "--partition", len(times) % DATA_PARTITIONS, "--count", records)
        began = time.monotonic()
        try:
            done = subprocess.run(command, capture_output=True, timeout=READ_SECONDS_MAX, check=False)
        except subprocess.TimeoutExpired:
            raise Failure(f"a consumer did not get {records:,} records in {READ_SECONDS_MAX} s") from None
        if done.returncode != 0 or done.stdout.count(b"\n") != records:
            raise Failure(f"a consumer did not get its {records:,} records: {done.stderr.decode().strip()}")
        times.append(time.monotonic() - began)
    return f"{len(times)} reads of {records:,} records, median {median(times):.2f} s, max {max(times):.2f} s"


def deaf(cluster: Cluster, scale: float) -> bool:
    """consumers that never read leave each broker within its memory budget, and another consumer makes progress"""
    cluster.run("topic", "create", "data", "--partitions", DATA_PARTITIONS)
    # At full scale it is more than a broker's budget. At any, each partition fills a fetch.
    load_data(cluster, max(20 * MB, 2 * GB * scale))
    records = min(10_000, *(partition["end"] for partition in cluster.run("topic", "describe", "data")["partitions"]))
    report(f"alone: {keep_reading(cluster, records, 3 * scale)}")
    within_budgets(cluster)

    with ExitStack() as stack:
        ways = [options for n in range(4) for options in ((), ("--group", f"deaf-{n}"))]
        consumers = [stack.enter_context(cluster.spawn("consume", "data", *options)) for options in ways]
        pipes = [consumer.stdout for consumer in consumers if consumer.stdout]
        wait_until("each consumer to print", lambda: len(select.select(pipes, [], [], 0)[0]) == len(pipes))
        report(f"beside {len(ways)} consumers whose output is not read: {keep_reading(cluster, records, 20 * scale)}")
        if any(consumer.poll() is not None for consumer in consumers):
            raise Failure("a consumer whose output is not read stopped")
    within_budgets(cluster)

    count = max(6, round(500 * scale))
    for pings in (False, True):
        with ExitStack() as stack:
            connections = [
                stack.enter_context(unread_fetches(cluster, broker, "data", DATA_PARTITIONS, count, pings))
                for _ in range(DEAF_CONNECTIONS)
                for broker in cluster.brokers.values()
            ]
            # Longer than the 40 s in which keepalive ends a silent connection.
            reads = keep_reading(cluster, records, 45 * scale)
            closed = sum(connection.is_closed() for connection in connections)
        if pings and not any(connection.answer_bytes for connection in connections):
            raise Failure("no fetch began to be answered, so the brokers had nothing to hold")
        report(f"beside {count * len(connections):,} unread fetches of {FETCH_BYTES // MIB} MiB: {reads}")
        manner = "answer pings" if pings else "are silent"
        report(f"the brokers closed {closed} of their {len(connections)} connections, which {manner}")
        met = within_budgets(cluster)
    return met


class Stopwatch:
    """Times each record from when it was due until its output is read, so that a stall counts for all that it delays."""

    def __init__(self, producer: subprocess.Popen[str], consumer: subprocess.Popen[str]) -> None:
        self.producer = producer
        self.latencies: dict[float, float] = {}
        threading.Thread(target=self.read, args=(consumer,), daemon=True).start()

    def read(self, consumer: subprocess.Popen[str]) -> None:
        assert consumer.stdout
        for line in consumer.stdout:
            if line.endswith("\n"):
                due = json.loads(json.loads(line)["value"])["due"]
                self.latencies[due] = time.monotonic() - due

    def p99_ms(self, seconds: float) -> float:
        began, count = time.monotonic(), round((WARM_UP_SECONDS + seconds) * RECORDS_PER_SECOND)
        dues = [began + number / RECORDS_PER_SECOND for number in range(count)]
        self.latencies.clear()
        # A producer that fails says why itself, and the wait then times out.
        with suppress(BrokenPipeError):
            for number, due in enumerate(dues):
                time.sleep(max(0, due - time.monotonic()))
                print(json.dumps({"key": str(number), "due": due}), file=self.producer.stdin, flush=True)
        wait_until("the healthy function's outputs", lambda: len(self.latencies) == count)
        timed = sorted(self.latencies[due] for due in dues[WARM_UP_SECONDS * RECORDS_PER_SECOND :])
        return 1000 * timed[math.ceil(0.99 * len(timed)) - 1]


def deploy_misbehave(cluster: Cluster, name: str, *options: object) -> None:
    topics = ("--input", f"{name}-in", "--output", f"{name}-out")
    cluster.run("function", "deploy", name, GUESTS / "misbehave.wasm", *topics, *options)


def failed_attempts(cluster: Cluster) -> list[int]:
    """For each partition, or 0 unless it is retrying its first record with a backlog behind it."""
    partitions = cluster.run("group", "describe", "stuck")["partitions"]
    matches = [
        p["lag"] > 1 and re.match(r"retrying offset 0 after attempt (\d+)", p["stuck"] or "") for p in partitions
    ]
    return [int(match[1]) if match else 0 for match in matches]


@contextmanager
def stuck_function(cluster: Cluster) -> Iterator[None]:
    deploy_misbehave(cluster, "stuck", "--max-attempts", 1_000_000, "--backoff", "100ms..1s")
    wait_until("every partition to be stuck", lambda: all(failed_attempts(cluster)))
    before = failed_attempts(cluster)
    yield
    after = failed_attempts(cluster)
    if not all(0 < earlier < later for earlier, later in zip(before, after)):
        raise Failure(f"not every partition kept retrying: attempts went from {before} to {after}")
    report(f"{len(after)} stuck partitions made {sum(after) - sum(before)} attempts")
    cluster.run("function", "delete", "stuck", "--force")


def retries(cluster: Cluster, scale: float) -> bool:
    """a group stuck in retries changes another group's p99 by under 20% or 2 ms, in the median of five runs"""
    for name, partitions in (("healthy", 3), ("stuck", STUCK_PARTITIONS)):
        for end in ("in", "out"):
            cluster.run("topic", "create", f"{name}-{end}", "--partitions", partitions)
    deploy_misbehave(cluster, "healthy")
    for partition in range(STUCK_PARTITIONS):
        values = [json.dumps({"do": ("retry", "panic")[partition % 2]})] + ["x" * 100] * max(10, round(10_000 * scale))
        cluster.produce("stuck-in", ({"partition": partition, "value": value} for value in values))

    seconds = max(1, 10 * scale)
    alone: list[float] = []
    beside: list[float] = []
    with (
        cluster.spawn("consume", "healthy-out") as consumer,
        cluster.spawn("produce", "healthy-in", "--key", "key") as producer,
    ):
        stopwatch = Stopwatch(producer, consumer)
        # In turns, so that a drift in the machine's speed touches both alike.
        for _ in range(max(2, min(5, round(50 * scale)))):
            cluster.settle()
            alone.append(stopwatch.p99_ms(seconds))
            with stuck_function(cluster):
                cluster.settle()
                beside.append(stopwatch.p99_ms(seconds))
    for name, p99s in (("alone", alone), ("beside the stuck group", beside)):
        report(f"p99 {name}: median {median(p99s):.2f} ms, of {listed(p99s, '.2f')}")
    change = median(beside) - median(alone)
    report(f"change: {change:+.2f} ms, {change / median(alone):+.0%}")
    return abs(change) < max(0.2 * median(alone), 2)


if __name__ == "__main__":
    sys.exit(main(__doc__, flood, deaf, retries))

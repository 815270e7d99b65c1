#!/usr/bin/env python3
"""Measures failover, stability and scaling against their targets, and exits with 1 if any is missed.

Each benchmark starts its own three brokers under $TMPDIR, which should be a real disk with 40 GB free.
$CAUCE names the binary and $CAUCE_GUESTS the folder of example functions. Needs Linux and Python 3.11.
"""

import hashlib
import json
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from statistics import median

from cluster import GUESTS, Cluster, Failure, wait_until
from runner import GB, MB, MIB, listed, load_data, main, report


def deploy_totals(cluster: Cluster, partitions: int) -> None:
    for topic in ("payments", "totals"):
        cluster.run("topic", "create", topic, "--partitions", partitions)
    options = ("--input", "payments", "--output", "totals", "--set", "field=amount")
    cluster.run("function", "deploy", "total", GUESTS / "running-total.wasm", *options)


def load_keys(cluster: Cluster, numbers: range) -> None:
    # Hashes, so that the store cannot shrink the keys by their common prefixes.
    keys = (hashlib.sha256(str(number).encode()).hexdigest() for number in numbers)
    cluster.produce("payments", ({"key": key, "value": '{"amount":1}'} for key in keys))
    cluster.run("group", "wait", "total", "--timeout", "30m")


class Trickle:
    """Sends numbered records with one key, so that a record and its running total have the same `count`."""

    def __init__(self, producer: subprocess.Popen[str], key: str) -> None:
        self.count = 0
        self.stop = threading.Event()
        self.thread = threading.Thread(target=self.send, args=(producer, key), daemon=True)
        self.thread.start()

    def send(self, producer: subprocess.Popen[str], key: str) -> None:
        assert producer.stdin
        # A producer that fails says why itself, and the followers then time out.
        with suppress(BrokenPipeError):
            while not self.stop.wait(0.005):
                self.count += 1
                print(json.dumps({"key": key, "amount": 1, "count": self.count}), file=producer.stdin, flush=True)


class Follower:
    """Notes when each `count` arrives on a topic."""

    def __init__(self, consumer: subprocess.Popen[str], topic: str) -> None:
        self.topic = topic
        self.arrivals: list[tuple[int, float]] = []
        threading.Thread(target=self.read, args=(consumer,), daemon=True).start()

    def read(self, consumer: subprocess.Popen[str]) -> None:
        assert consumer.stdout
        for line in consumer.stdout:
            if line.endswith("\n"):
                self.arrivals.append((json.loads(json.loads(line)["value"])["count"], time.monotonic()))

    def first_after(self, count: int) -> float:
        wait_until(f"a new record on {self.topic}", lambda: bool(self.arrivals) and self.arrivals[-1][0] > count)
        return next(when for seen, when in self.arrivals if seen > count)


@contextmanager
def traffic(cluster: Cluster, key: str) -> Iterator[tuple[Trickle, list[Follower]]]:
    with (
        cluster.spawn("consume", "payments", "--from", "latest") as inputs,
        cluster.spawn("consume", "totals", "--from", "latest") as outputs,
        cluster.spawn("produce", "payments", "--key", "key") as producer,
    ):
        trickle = Trickle(producer, key)
        try:
            yield trickle, [Follower(inputs, "payments"), Follower(outputs, "totals")]
        finally:
            trickle.stop.set()
            # The thread may be blocked on a full pipe.
            producer.kill()
            trickle.thread.join()


def time_failover(cluster: Cluster, trickle: Trickle, followers: list[Follower]) -> list[float]:
    def leader() -> int:
        return int(cluster.run("topic", "describe", "payments")["partitions"][0]["leader"])

    def runs_task() -> bool:
        return leader() == int(cluster.run("group", "describe", "total")["partitions"][0]["broker"] or 0)

    cluster.settle()
    wait_until("one broker to lead both the partition and its task", runs_task)
    for follower in followers:
        follower.first_after(trickle.count)
    victim = cluster.brokers[leader()]
    killed = time.monotonic()
    victim.kill()
    sent = trickle.count
    gaps = [follower.first_after(sent) - killed for follower in followers]
    cluster.up()
    return gaps


def failover(cluster: Cluster, scale: float) -> bool:
    """after a leader is killed, writes and function output resume in a median under 1 s, whatever the state's size"""
    deploy_totals(cluster, partitions=1)
    medians: list[float] = []
    for keys in (0, round(2_000_000 * scale)):
        load_keys(cluster, range(keys))
        with traffic(cluster, f"trickle-{len(medians)}") as (trickle, followers):
            kills = [time_failover(cluster, trickle, followers) for _ in range(max(2, round(9 * scale)))]
        for name, gaps in zip(("writes", "function output"), zip(*kills)):
            medians.append(median(gaps))
            report(f"{keys:,} keys, {name}: median {median(gaps):.3f} s, max {max(gaps):.3f} s, {len(gaps)} kills")
    return max(medians) < 1


def elections(cluster: Cluster, scale: float) -> bool:
    """ten minutes at full load cause no election"""
    seconds = max(10, round(600 * scale))
    options = ("--duration", f"{seconds}s", "--retention-bytes", "2GiB")
    with cluster.spawn("bench", *options, stderr=subprocess.PIPE) as bench:
        assert bench.stderr
        said = ""
        while "Producing" not in said and (line := bench.stderr.readline()):
            said += line
        began = time.monotonic()
        # A fixed wait for the new topic's leaders: waiting for quiet would hide the elections that load causes.
        time.sleep(3)
        before, first = cluster.elections(), time.monotonic()
        with suppress(subprocess.TimeoutExpired):
            bench.wait(began + seconds - 1 - time.monotonic())
        after, last = cluster.elections(), time.monotonic()
        result, errors = bench.communicate()
    report(f"elections won by each broker: {before}, and {last - first:.0f} s later {after}")
    if bench.returncode != 0:
        raise Failure(f"cauce bench: {said}{errors.strip()}")
    measured = json.loads(result)
    report(f"{measured['produce']['megabytes_per_second']:.1f} MB/s, max latency {measured['latency_ms']['max']} ms")
    return before == after


def partitions(cluster: Cluster, scale: float) -> bool:
    """1,000 partitions keep a third of the throughput of 6, and when idle cost each broker under 5% of a core"""
    many, seconds = max(12, round(1000 * scale)), max(2, round(30 * scale))
    rates = []
    for count in (6, many):
        result = cluster.run("bench", "--partitions", count, "--duration", f"{seconds}s")
        rates.append(result["produce"]["megabytes_per_second"])
        report(f"{count:,} partitions: {rates[-1]:.1f} MB/s, {rates[-1] / rates[0]:.0%} of the first")
        wait_until("the deleted topic's files to go", lambda: cluster.disk_bytes("logs") < 16 * MB, 300)
        cluster.settle()

    cluster.run("topic", "create", "idle", "--partitions", many)
    cluster.produce("idle", ({"partition": partition, "value": "x"} for partition in range(many)))
    cluster.settle()
    before = {broker: broker.cpu_seconds() for broker in cluster.brokers.values()}
    time.sleep(seconds)
    shares = [(broker.cpu_seconds() - used) / seconds for broker, used in before.items()]
    report(f"{many:,} idle partitions: {listed(shares, '.1%')} of a core")
    return bool(rates[1] >= rates[0] / 3 and max(shares) < 0.05)


def memory(cluster: Cluster, scale: float) -> bool:
    """each broker's peak resident size stays within its budget while data and state grow tenfold"""
    cluster.run("topic", "create", "data")
    deploy_totals(cluster, partitions=3)
    size, keys, brokers = GB * scale, round(500_000 * scale), cluster.brokers.values()
    for had, has in ((0, 1), (1, 10)):
        load_data(cluster, (has - had) * size)
        load_keys(cluster, range(had * keys, has * keys))
        cluster.settle()
        peaks = listed((broker.peak_resident_bytes() / MIB for broker in brokers), ".0f")
        disk = cluster.disk_bytes() / GB
        report(f"{has * size / GB:g} GB and {has * keys:,} keys: peaks of {peaks} MiB, with {disk:.1f} GB on disk")
    report(f"budgets: {listed((broker.budget_bytes() / MIB for broker in brokers), '.0f')} MiB")
    return all(broker.peak_resident_bytes() <= broker.budget_bytes() for broker in brokers)


def restart_times(cluster: Cluster) -> list[float]:
    times = []
    # Each broker once: a second restart would find the recovery already done.
    for broker in list(cluster.brokers.values()):
        cluster.settle()
        killed = time.monotonic()
        broker.kill()
        cluster.up()
        times.append(time.monotonic() - killed)
        if cluster.brokers[broker.id].pid == broker.pid:
            raise Failure(f"dev up did not restart broker {broker.id}")
    return times


def restart(cluster: Cluster, scale: float) -> bool:
    """with 20 times the data, a killed broker takes under twice as long to serve again"""
    cluster.run("topic", "create", "data")
    size, medians = 200 * MB * scale, []
    for had, has in ((0, 1), (1, 20)):
        load_data(cluster, (has - had) * size)
        times = restart_times(cluster)
        medians.append(median(times))
        report(f"{has * size / MB:,.0f} MB: median {medians[-1]:.3f} s, of {listed(times, '.3f')}")
    report(f"ratio: {medians[1] / medians[0]:.2f}")

    # A start does open every segment, however small.
    partitions, rounds = 100, max(1, round(100 * scale))
    cluster.run("topic", "create", "tiny", "--partitions", partitions, "--segment-bytes", 14)
    for _ in range(rounds):
        cluster.produce("tiny", ({"partition": partition, "value": "v"} for partition in range(partitions)))
    times = restart_times(cluster)
    report(f"{partitions * rounds:,} more segments: median {median(times):.3f} s, of {listed(times, '.3f')}")
    return medians[1] < 2 * medians[0]


if __name__ == "__main__":
    sys.exit(main(__doc__, failover, elections, partitions, memory, restart))

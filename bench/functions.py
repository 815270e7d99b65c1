#!/usr/bin/env python3
"""Measures how functions share a cluster against their targets, and exits with 1 if any is missed.

Each benchmark starts its own three brokers under $TMPDIR, which should be a real disk with 5 GB free.
$CAUCE names the binary and $CAUCE_GUESTS the folder of example functions. Needs Linux and Python 3.11.
"""

import json
import sys
import time
from dataclasses import dataclass
from statistics import median

from cluster import GUESTS, Cluster, Failure
from runner import MIB, listed, main, report

PARTITIONS = 3
PAYMENTS_PER_CARD = 10
PAYMENTS_MAX = 3
# A little over the default of `--idle`, after which each task notes once that its input is silent.
IDLE_AFTER_SECONDS = 11
ROUNDS = 3


@dataclass(frozen=True)
class Kind:
    module: str
    options: tuple[str, ...]
    outputs_per_card: int


KINDS = (
    # With so long a window, no payment leaves it during a run.
    Kind("velocity", ("--set", "window=1d", "--set", f"payments_max={PAYMENTS_MAX}"), PAYMENTS_PER_CARD - PAYMENTS_MAX),
    Kind("running-total", ("--set", "field=cents"), PAYMENTS_PER_CARD),
    Kind("misbehave", (), PAYMENTS_PER_CARD),
)


class Fleet:
    """Functions of each kind in turn. All read one topic, and each writes its own."""

    def __init__(self, cluster: Cluster, count: int) -> None:
        self.cluster = cluster
        self.functions = {f"f{number}": KINDS[number % len(KINDS)] for number in range(count)}
        self.cards = 0
        for topic in ("payments", *(f"{name}-out" for name in self.functions)):
            cluster.run("topic", "create", topic, "--partitions", PARTITIONS)

    def deploy(self) -> list[float]:
        """Returns the seconds that each took."""
        times = []
        for name, kind in self.functions.items():
            began, topics = time.monotonic(), ("--input", "payments", "--output", f"{name}-out")
            self.cluster.run("function", "deploy", name, GUESTS / f"{kind.module}.wasm", *topics, *kind.options)
            times.append(time.monotonic() - began)
        return times

    def catch_up(self, cards: int) -> float:
        """Sends the payments of new cards. Returns the seconds from then until every output has been delivered."""
        path, numbers = self.cluster.folder / "payments.jsonl", range(self.cards, self.cards + cards)
        lines = [json.dumps({"card": f"card-{number}", "cents": 100}) + "\n" for number in numbers]
        path.write_text("".join(lines) * PAYMENTS_PER_CARD)
        self.cards += cards
        began = time.monotonic()
        self.cluster.run("produce", "payments", "--file", path, "--key", "card")
        for name in self.functions:
            self.cluster.run("group", "wait", name, "--timeout", "5m")
        return time.monotonic() - began

    def outputs_are_exact(self) -> bool:
        total, wrong = 0, 0
        for name, kind in self.functions.items():
            partitions = self.cluster.run("topic", "describe", f"{name}-out")["partitions"]
            count, expected = sum(partition["end"] for partition in partitions), self.cards * kind.outputs_per_card
            total += count
            if count != expected:
                wrong += 1
                report(f"{name}, a {kind.module}, has {count:,} outputs instead of {expected:,}")
        report(f"{total:,} outputs, and {len(self.functions) - wrong} of {len(self.functions)} counts are exact")
        return wrong == 0


def core_shares(cluster: Cluster, seconds: float) -> list[float]:
    before = {broker: broker.cpu_seconds() for broker in cluster.brokers.values()}
    time.sleep(seconds)
    return [(broker.cpu_seconds() - used) / seconds for broker, used in before.items()]


def many(cluster: Cluster, scale: float) -> bool:
    """100 functions each process every record exactly once, and leave each broker within its memory budget"""
    count, cards = max(len(KINDS), round(100 * scale)), max(10, round(2000 * scale))
    fleet = Fleet(cluster, count)
    times = fleet.deploy()
    report(f"{count} functions deployed in {sum(times):.1f} s: median {median(times):.2f} s, max {max(times):.2f} s")
    cluster.settle()

    seconds, records = fleet.catch_up(cards), cards * PAYMENTS_PER_CARD
    idle_at = time.monotonic() + IDLE_AFTER_SECONDS
    report(f"caught up with {records:,} records each in {seconds:.1f} s: {count * records / seconds:,.0f} a second")
    exact = fleet.outputs_are_exact()
    time.sleep(max(0, idle_at - time.monotonic()))
    report(f"{count * PARTITIONS} idle tasks: {listed(core_shares(cluster, max(2, 10 * scale)), '.1%')} of a core")

    peaks = [broker.peak_resident_bytes() / MIB for broker in cluster.brokers.values()]
    budgets = [broker.budget_bytes() / MIB for broker in cluster.brokers.values()]
    report(f"peaks: {listed(peaks, '.0f')} MiB, of budgets of {listed(budgets, '.0f')} MiB")
    return exact and all(peak <= budget for peak, budget in zip(peaks, budgets))


def check_spinning(cluster: Cluster, seconds: float) -> None:
    """Call it while the other functions have nothing to do."""
    shares = core_shares(cluster, seconds)
    lags = [partition["lag"] for partition in cluster.run("group", "describe", "spinner")["partitions"]]
    report(f"with only the spinner at work: {listed(shares, '.0%')} of a core")
    if lags != [1] * PARTITIONS or sum(shares) < 0.5:
        raise Failure(f"the spinner is not spinning on every partition: its lags are {lags}")


def spinner(cluster: Cluster, scale: float) -> bool:
    """beside a function that spins on every partition, the others process every record and there is no election"""
    count, cards = 3 * len(KINDS), max(10, round(3000 * scale))
    fleet = Fleet(cluster, count)
    fleet.deploy()
    for topic in ("spinner-in", "spinner-out"):
        cluster.run("topic", "create", topic, "--partitions", PARTITIONS)
    topics = ("--input", "spinner-in", "--output", "spinner-out")
    limits = ("--max-attempts", 1_000_000, "--backoff", "0s", "--max-record-time", "60s")
    cluster.run("function", "deploy", "spinner", GUESTS / "misbehave.wasm", *topics, *limits)
    cluster.settle()
    alone = [fleet.catch_up(cards) for _ in range(ROUNDS)]

    before, began = cluster.elections(), time.monotonic()
    cluster.produce("spinner-in", ({"partition": number, "value": '{"do":"loop"}'} for number in range(PARTITIONS)))
    check_spinning(cluster, max(2, 5 * scale))
    beside = [fleet.catch_up(cards) for _ in range(ROUNDS)]
    check_spinning(cluster, max(2, 5 * scale))
    after, seconds = cluster.elections(), time.monotonic() - began

    work = f"{count} functions caught up with {cards * PAYMENTS_PER_CARD:,} records each"
    for name, times in (("alone", alone), ("beside the spinner", beside)):
        report(f"{work} {name}: median {median(times):.2f} s, of {listed(times, '.2f')}")
    report(f"ratio: {median(beside) / median(alone):.2f}")
    report(f"elections won by each broker: {before}, and {seconds:.0f} s later {after}")
    return fleet.outputs_are_exact() and before == after


if __name__ == "__main__":
    sys.exit(main(__doc__, many, spinner))

#!/usr/bin/env python3
"""Measures `decide` against its targets, and exits with 1 if any is missed.

Each benchmark starts its own three brokers under $TMPDIR, which should be a real disk with 5 GB free. Run
`scripts/build` and `cargo build --release --package cauce --package cauce-load` first.
"""

import json
import os
import sys
import time
from pathlib import Path
from statistics import median

from cluster import GUESTS, Cluster, Failure
from compare.driver import driver_of
from runner import listed, main, report

ROUNDS = 5
RATE = 1000
SECONDS = 8
CARDS = 10_000
PAYMENT_BYTES = 200
RULE = (GUESTS / "velocity.wasm", "--set", "window=1m", "--set", "payments_max=3")


def deploy(cluster: Cluster) -> None:
    for topic in ("plain", "payments", "alerts"):
        cluster.run("topic", "create", topic)
    cluster.run("function", "deploy", "velocity", *RULE, "--input", "payments", "--output", "alerts")
    cluster.settle()


def summarise(name: str, p99s: list[float]) -> float:
    milliseconds = [1000 * p99 for p99 in p99s]
    report(f"{name}: p99 of {listed(milliseconds, '.2f')} ms, median {median(milliseconds):.2f}")
    return median(milliseconds)


def stolen_seconds() -> float:
    """For how long the host of this virtual machine has kept its cores from running, all told."""
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


def ratio_at(rate: int, seconds: float, cluster: Cluster) -> float:
    """Of the worse p99 of `decide`, without ids and with, to that of producing."""
    deploy(cluster)
    calls, plain, bare, once = round(rate * seconds), [], [], []
    stolen_producing = stolen_deciding = 0.0
    with driver_of(cluster) as driver:
        for _ in range(ROUNDS):
            before = stolen_seconds()
            plain.append(driver.produce("plain", calls, PAYMENT_BYTES, CARDS, rate)["p99"])
            between = stolen_seconds()
            bare.append(driver.decide("payments", "velocity", calls, CARDS, rate, with_ids=False))
            once.append(driver.decide("payments", "velocity", calls, CARDS, rate, with_ids=True))
            stolen_producing += between - before
            stolen_deciding += (stolen_seconds() - between) / 2
    base = summarise("produce", plain)
    ratios = [summarise("decide", bare) / base, summarise("decide with ids", once) / base]
    report(f"so {listed(ratios, '.2f')} times")
    shares = [stolen / (ROUNDS * seconds * (os.cpu_count() or 1)) for stolen in (stolen_producing, stolen_deciding)]
    report(f"the host withheld the cores for {shares[0]:.1%} of the time while producing, and {shares[1]:.1%} deciding")
    return max(ratios)


def latency(cluster: Cluster, scale: float) -> bool:
    """at 1,000 calls a second, the p99 of `decide` is within three times that of a plain acknowledged produce"""
    return ratio_at(RATE, SECONDS * scale, cluster) <= 3


def unsaturated(cluster: Cluster, scale: float) -> bool:
    """likewise at three quarters of that rate, which leaves the cores some room"""
    return ratio_at(RATE * 3 // 4, SECONDS * scale, cluster) <= 3


def beside_backtest(cluster: Cluster, scale: float) -> bool:
    """a running backtest raises that p99 by less than half, or 2 ms"""
    deploy(cluster)
    cluster.run("topic", "create", "history")
    value, path = json.dumps({"cents": 100, "note": "x" * (PAYMENT_BYTES - 26)}), cluster.folder / "history.jsonl"
    with path.open("w") as file:
        for number in range(round(8_000_000 * scale)):
            file.write(json.dumps({"key": str(number % CARDS), "timestamp": 10 * number, "value": value}) + "\n")
    cluster.run("produce", "history", "--records", path)
    path.unlink()
    cluster.settle()
    calls, alone, beside = round(RATE * SECONDS * scale), [], []
    with driver_of(cluster) as driver:
        for _ in range(ROUNDS):
            alone.append(driver.decide("payments", "velocity", calls, CARDS, RATE, with_ids=True))
            with cluster.spawn("function", "backtest", *RULE, "--input", "history") as backtest:
                time.sleep(scale)
                beside.append(driver.decide("payments", "velocity", calls, CARDS, RATE, with_ids=True))
                if backtest.poll() is not None:
                    raise Failure("the backtest ended before the calls did")
    began, ran = time.monotonic(), cluster.run("function", "backtest", *RULE, "--input", "history")
    report(f"alone, the backtest runs {ran['records'] / (time.monotonic() - began):,.0f} records a second")
    before, after = summarise("alone", alone), summarise("beside a backtest", beside)
    return after < max(1.5 * before, before + 2)


if __name__ == "__main__":
    sys.exit(main(__doc__, latency, unsaturated, beside_backtest))

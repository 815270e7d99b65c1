#!/usr/bin/env python3
"""Measures the console and a scrape on a large cluster, and exits with 1 if either is too slow.

It starts its own three brokers under $TMPDIR, which needs 10 GB free. Run `scripts/build` first, and install the
browser's driver with `. scripts/env; . scripts/tools; setup_browser`.
"""

import json
import ssl
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

from cluster import GUESTS, Cluster, Failure
from runner import listed, main, report

PARTITIONS = 1000
RECORDS = 10_000_000
CARDS = 100_000
ROUNDS = 3
TOUR = Path(__file__).resolve().parent.parent / "console/tools/tour.js"


def furnish(cluster: Cluster, records: int) -> None:
    """A function with a task for each partition has read it all, with dead letters and a shadow. A group has read none."""
    cluster.run("topic", "create", "payments", "--partitions", PARTITIONS)
    cluster.run("topic", "create", "alerts")
    (cluster.folder / "any.json").write_text("{}")
    cluster.run("schema", "register", "alerts", cluster.folder / "any.json")
    cluster.run("group", "create", "ledger", "--topic", "payments")
    good, bad = (json.dumps({"cents": cents, "note": "x" * 70}) for cents in (100, "none"))
    payments = (
        {"key": f"card-{number % CARDS}", "timestamp": 10 * number, "value": good if number % 100_003 else bad}
        for number in range(records)
    )
    cluster.produce("payments", payments)
    cluster.run("function", "deploy", "velocity", GUESTS / "velocity.wasm", "--input", "payments", "--output", "alerts")
    cluster.run("group", "wait", "velocity", "--timeout", "30m")
    cluster.run("function", "shadow", "velocity", "--set", "payments_max=2")
    cluster.settle()


def pages(cluster: Cluster, scale: float) -> bool:
    """with 1,000 partitions and 10 million records, every page and a scrape each answer within a second"""
    furnish(cluster, round(RECORDS * scale))
    status, times = cluster.run("dev", "status", "--dir", cluster.folder), defaultdict(list)
    opener = build_opener(ProxyHandler({}), HTTPSHandler(context=ssl.create_default_context(cafile=status["ca"])))
    for broker in status["brokers"]:
        # So that it takes a census of its own.
        time.sleep(1.1)
        began = time.monotonic()
        opener.open(
            Request(f"https://{broker['http']}/metrics", None, {"Authorization": f"Bearer {status['token']}"})
        ).read()
        times["a scrape"].append(time.monotonic() - began)
    for _ in range(ROUNDS):
        tour = ["node", str(TOUR), status["console"], "payments", "velocity", "ledger", "alerts-value"]
        for line in subprocess.run(tour, stdout=subprocess.PIPE, check=True).stdout.splitlines():
            visit = json.loads(line)
            if visit["problems"]:
                raise Failure(f"{visit['page']}: {visit['problems']}")
            times[visit["page"]].append(visit["seconds"])
    for name, seconds in times.items():
        report(f"{name}: {listed(seconds, '.2f')} s, median {median(seconds):.2f}")
    return max(map(median, times.values())) < 1


if __name__ == "__main__":
    sys.exit(main(__doc__, pages))

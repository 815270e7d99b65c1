"""The command line of the benchmarks, and what else they share."""

import argparse
import math
import os
import signal
import sys
from collections.abc import Callable, Collection, Iterable

from cluster import CAUCE, Cluster, Failure, throwaway

MB = 10**6
GB = 10**9
MIB = 1 << 20

# Takes a new cluster and the scale, and says whether it met the target, which is its docstring.
Benchmark = Callable[[Cluster, float], bool]


def report(figures: str) -> None:
    print(f"  {figures}", flush=True)


def listed(values: Iterable[float], form: str) -> str:
    return ", ".join(format(value, form) for value in values)


def load_data(cluster: Cluster, size: float) -> None:
    rounds = math.ceil(size / (100 * MB))
    path = cluster.folder / "data.jsonl"
    with path.open("w") as file:
        file.writelines(f'{{"value":"{os.urandom(500).hex()}"}}\n' for _ in range(math.ceil(size / rounds / 1000)))
    for _ in range(rounds):
        cluster.run("produce", "data", "--records", path)


def run(benchmark: Benchmark, scale: float) -> bool:
    name = benchmark.__name__
    print(name if scale == 1 else f"{name}, at scale {scale:g}", flush=True)
    try:
        with throwaway() as cluster:
            met = benchmark(cluster, scale)
    except Failure as failure:
        report(f"failed: {failure}")
        met = False
    report(f"target {'met' if met else 'missed'}: {benchmark.__doc__}")
    return met


def parser_for(description: str | None, names: Collection[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(names)} (default: all)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies sizes and durations: 0.01 for a smoke run")
    return parser


def parse_arguments(parser: argparse.ArgumentParser, names: Collection[str]) -> argparse.Namespace:
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in names]:
        parser.error(f"no benchmark is named {unknown[0]}: choose from {', '.join(names)}")
    if not 0 < args.scale < math.inf:
        parser.error("--scale must be a positive number")
    if not CAUCE.is_file():
        parser.error(f"{CAUCE} does not exist: run scripts/build, or set CAUCE")
    return args


def unwind_on_signals() -> None:
    """The brokers are detached, so they stop only if this unwinds."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))


def main(description: str | None, *benchmarks: Benchmark) -> int:
    named = {benchmark.__name__: benchmark for benchmark in benchmarks}
    args = parse_arguments(parser_for(description, named), named)
    unwind_on_signals()
    results = [run(named[name], args.scale) for name in args.names or named]
    return 0 if all(results) else 1

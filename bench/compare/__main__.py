"""Runs the same work on Cauce, on Kafka with Kafka Streams, and on NATS JetStream, one after another.

The data goes under $TMPDIR, which should be a real disk with 50 GB free. $JAVA_HOME picks the JVM. The results go to
target/bench. It exits with 1 if a system fails or gives a wrong output, and with 0 whether or not the goals are met.
"""

import sys

from cluster import TARGET
from runner import parse_arguments, parser_for, unwind_on_signals

from . import report
from .function_rows import alert_p99, failover_gap, features_throughput, fraud_throughput, memory
from .log_rows import produce_p99, produce_small, produce_synced, replay
from .results import Plan, Row

ROWS = (
    fraud_throughput,
    features_throughput,
    alert_p99,
    produce_synced,
    produce_small,
    produce_p99,
    replay,
    failover_gap,
    memory,
)


def main() -> int:
    named = {row.__name__: row for row in ROWS}
    parser = parser_for(__doc__, named)
    parser.prog = "bench/run"
    parser.add_argument("--runs", type=int, default=3, choices=range(1, 100), metavar="N", help="after the warm-up")
    args = parse_arguments(parser, named)
    unwind_on_signals()
    plan, folder, names = Plan(args.runs, args.scale), TARGET / "bench", args.names or list(named)
    rows: dict[str, Row] = {}
    report.forget(folder, names)
    for name in names:
        report.write(folder, plan, rows)
        print(name, flush=True)
        with plan.attempt(name):
            rows[name] = named[name](plan)
            print(*(f"  {verdict}" for verdict in report.verdicts(rows[name])), sep="\n", flush=True)
    report.write(folder, plan, rows)
    print(f"The table, the plots and ratios.json are in {folder}")
    return 1 if plan.failures else 0


if __name__ == "__main__":
    sys.exit(main())

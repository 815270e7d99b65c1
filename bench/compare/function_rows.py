"""The rows that run a rule."""

import itertools
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from cluster import Failure
from runner import MIB

from . import settings
from .cauce import Cauce
from .driver import parse_records
from .kafka import Streams
from .payments import FEATURES, STOLEN_SHARE, VELOCITY, Rule, Workload, cards_at_random
from .process import cpu_seconds_of_survivors, memory_bytes, thread_seconds, thread_seconds_since
from .results import Figure, Plan, Row, lead_goal
from .settings import BULK_JVM, BULK_STREAMS, PAYMENTS_CLIENT, PROMPT_CLIENT, PROMPT_JVM, Jvm, Settings
from .system import INPUT, OUTPUT, PARTITIONS, Contender, Processor, scratch_folder

FRAUD_PAYMENTS, FEATURE_PAYMENTS = 2_000_000, 1_000_000
# A customer then pays ten times in 30 days.
FEATURE_STEP_MS = 2592
ALERT_RATE, ALERT_SECONDS = 2000, 15
FAILOVER_KEYS, FAILOVER_RATE, FAILOVER_SECONDS, KILL_SECOND = 1_000_000, 500, 6, 3
REST_SECONDS = 10
THREADS = ("guest", "tokio-rt-worker", "log-writer", "checkpointer", "rocksdb")

CAUCE: Contender[Processor] = Contender("Cauce", Cauce)
BULK_CAUCE: Contender[Processor] = Contender("Cauce", lambda stack: Cauce(stack, codec=settings.PAYMENTS_CODEC))
LEAN_CAUCE: Contender[Processor] = Contender(
    "Cauce", lambda stack: Cauce(stack, codec=settings.PAYMENTS_CODEC, memory=settings.LEAN_CAUCE_MEMORY)
)
STREAMS = "Kafka Streams"


def streams(
    own: Settings, client: Settings, jvm: Jvm, name: str = STREAMS, broker: Settings = settings.KAFKA
) -> Contender[Processor]:
    return Contender(name, lambda stack: Streams(stack, broker, own, client, jvm))


@contextmanager
def workload(rule: Rule, cards: Iterable[int], step_ms: int = 1) -> Iterator[Workload]:
    with ExitStack() as stack:
        yield Workload.make(scratch_folder(stack) / "payments", rule, cards, step_ms)


class Run(NamedTuple):
    seconds: float
    outputs: bytes
    # Of the system, and of its driver.
    cpu_seconds: tuple[float, float]
    # The first of those, by the names of the threads.
    thread_seconds: dict[str, float]


class Pipeline:
    """A deployed rule, whose event time moves on from run to run."""

    def __init__(self, system: Processor, rule: Rule, partitions: int = PARTITIONS) -> None:
        self.system, self.time = system, 0
        for topic in (INPUT, OUTPUT):
            system.driver.create(topic, partitions)
        system.deploy(rule.name, partitions)

    def run(self, work: Workload, rate: int = 0, meanwhile: Callable[[], None] = lambda: None) -> Run:
        shift, self.time = self.time, self.time + work.span_ms()
        os.sync()
        parts = (self.system.pids(), [self.system.driver.process.child.pid])
        before, threads = list(map(cpu_seconds_of_survivors, parts)), thread_seconds(parts[0])
        seconds, outputs = self.system.driver.pay((INPUT, OUTPUT), work.path, shift, rate, work.outputs, meanwhile)
        if not outputs:
            raise Failure(f"{work.rule.name} made no output")
        system, driver = (cpu_seconds_of_survivors(pids) - used for pids, used in zip(parts, before))
        return Run(seconds, outputs, (system, driver), thread_seconds_since(threads, parts[0]))

    def checked(self, work: Workload, rate: int = 0, meanwhile: Callable[[], None] = lambda: None) -> Run:
        run = self.run(work, rate, meanwhile)
        work.check(run.outputs)
        return run


def measure(plan: Plan, contender: Contender[Processor], work: Workload, rate: int = 0) -> list[Run]:
    with contender.running() as system:
        pipeline = Pipeline(system, work.rule)
        plan.warm_up(system, lambda: pipeline.run(work, rate).seconds)
        return plan.repeat(lambda: pipeline.checked(work, rate))


def throughput(plan: Plan, title: str, work: Workload, goal: float) -> Row:
    rates = Figure(title, "events/s", True)
    costs = [Figure(f"CPU of the {part}", "µs an event", False) for part in ("system", "driver")]
    threads = Figure("CPU of Cauce's threads", "µs an event", False)
    for contender in (BULK_CAUCE, streams(BULK_STREAMS, PAYMENTS_CLIENT, BULK_JVM)):
        runs = measure(plan, contender, work)
        rates.add(contender.name, [work.payments / run.seconds for run in runs])
        for figure, used in zip(costs, zip(*(run.cpu_seconds for run in runs))):
            figure.add(contender.name, [1e6 * seconds / work.payments for seconds in used])
        for name in THREADS if contender is BULK_CAUCE else ():
            threads.add(name, [1e6 * run.thread_seconds[name] / work.payments for run in runs])
    return Row(rates.lead(STREAMS), [lead_goal(rates, STREAMS, goal)], [rates, *costs, threads])


def fraud_throughput(plan: Plan) -> Row:
    with workload(VELOCITY, cards_at_random(plan.scaled(FRAUD_PAYMENTS), STOLEN_SHARE)) as work:
        return throughput(plan, "Velocity rule", work, goal=3)


def features_throughput(plan: Plan) -> Row:
    with workload(FEATURES, cards_at_random(plan.scaled(FEATURE_PAYMENTS)), FEATURE_STEP_MS) as work:
        return throughput(plan, "Customer features", work, goal=2)


def alert_p99(plan: Plan) -> Row:
    def p99(run: Run) -> float:
        # A payment's time is its number. The first ones wait for the driver's connections.
        alerts = (alert for alert in parse_records(run.outputs) if alert.timestamp >= payments // 5)
        waits = sorted(alert.arrival_us / 1000 - 1000 * alert.timestamp / ALERT_RATE for alert in alerts)
        return waits[len(waits) * 99 // 100]

    figure, contenders = Figure(f"Alert p99 at {ALERT_RATE:,} events/s", "ms", False), [CAUCE]
    for interval in settings.COMMIT_INTERVALS_MS:
        own = settings.PROMPT_STREAMS | {"commit.interval.ms": interval}
        name = f"{STREAMS}, commits every {interval} ms"
        contenders.append(streams(own, PROMPT_CLIENT, PROMPT_JVM, name, settings.KAFKA_PROMPT))
    # With fewer, no stolen card would pay often enough.
    payments = max(3 * ALERT_RATE, plan.scaled(ALERT_RATE * ALERT_SECONDS))
    with workload(VELOCITY, cards_at_random(payments, STOLEN_SHARE)) as work:
        for contender in contenders:
            with plan.attempt(contender.name):
                figure.add(contender.name, list(map(p99, measure(plan, contender, work, ALERT_RATE))))
    best = figure.best(STREAMS)
    return Row(figure.lead(best), [lead_goal(figure, best, 4)], [figure])


def gap_after_kill(pipeline: Pipeline, trickle: Workload) -> float:
    kill = pipeline.system.prepare_kill()

    def kill_soon() -> None:
        time.sleep(KILL_SECOND)
        kill()

    run = pipeline.checked(trickle, FAILOVER_RATE, kill_soon)
    pipeline.system.revive()
    arrivals = [output.arrival_us for output in parse_records(run.outputs)]
    # The kill comes a little after its second, by the driver's clock.
    return max(later - earlier for earlier, later in itertools.pairwise(arrivals) if later > KILL_SECOND * 1e6) / 1000


def failover_gap(plan: Plan) -> Row:
    keys = plan.scaled(FAILOVER_KEYS)
    figure, contenders = Figure(f"Gap in output, with {keys:,} keys", "ms", False), [CAUCE]
    for timeout in settings.FAILOVER_TIMEOUTS_MS:
        own = settings.STANDBY_STREAMS | {"session.timeout.ms": timeout, "transaction.timeout.ms": timeout}
        contenders.append(streams(own, PROMPT_CLIENT, PROMPT_JVM, f"{STREAMS}, timeouts of {timeout:,} ms"))
    with (
        workload(FEATURES, range(keys)) as state,
        workload(FEATURES, cards_at_random(FAILOVER_RATE * FAILOVER_SECONDS)) as trickle,
    ):
        for contender in contenders:
            with plan.attempt(contender.name), contender.running() as system:
                pipeline = Pipeline(system, FEATURES, partitions=1)
                pipeline.checked(state)
                # The first kill is the warm-up.
                gaps = [gap_after_kill(pipeline, trickle) for _ in range(1 + plan.runs)]
                figure.add(contender.name, gaps[1:])
    best = figure.best(STREAMS)
    return Row(figure.lead(best), [lead_goal(figure, best, 10)], [figure])


def memory_runs(plan: Plan, contender: Contender[Processor], work: Workload) -> list[list[float]]:
    """The MiB when idle and at the peak, and the events a second meanwhile."""

    def idle() -> float:
        time.sleep(REST_SECONDS * plan.scale)
        return memory_bytes(system.pids()) / MIB

    def loaded() -> tuple[float, float]:
        samples, done = [memory_bytes(system.pids())], threading.Event()

        def sample() -> None:
            while not done.wait(0.25):
                samples.append(memory_bytes(system.pids()))

        sampler = threading.Thread(target=sample)
        sampler.start()
        try:
            run = pipeline.run(work)
        finally:
            done.set()
            sampler.join()
        work.check(run.outputs)
        return max(samples) / MIB, work.payments / run.seconds

    with contender.running() as system:
        pipeline = Pipeline(system, work.rule)
        at_rest = plan.repeat(idle)
        plan.warm_up(system, lambda: pipeline.run(work).seconds)
        return [at_rest, *map(list, zip(*plan.repeat(loaded)))]


def memory(plan: Plan) -> Row:
    figures = [Figure(f"Memory, {state}", "MiB", False) for state in ("idle", "loaded")]
    rates = Figure("Velocity rule in that memory", "events/s", True)
    with workload(VELOCITY, cards_at_random(plan.scaled(FRAUD_PAYMENTS), STOLEN_SHARE)) as work:
        for contender in (LEAN_CAUCE, streams(settings.LEAN_STREAMS, PAYMENTS_CLIENT, settings.LEAN_JVM)):
            for figure, runs in zip([*figures, rates], memory_runs(plan, contender, work)):
                figure.add(contender.name, runs)
    goals = [lead_goal(figure, STREAMS, 5) for figure in figures]
    goals = [goal._replace(text=f"{state}, {goal.text}") for state, goal in zip(("idle", "loaded"), goals)]
    return Row(min(figure.lead(STREAMS) for figure in figures), goals, [*figures, rates])

"""What a row measures, and how that is judged."""

import shutil
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple, TypeVar

from cluster import Failure
from runner import GB

from .process import compiler_seconds
from .system import Log

T = TypeVar("T")

WARM_UP_ROUND_SECONDS = 10
WARM_UP_SECONDS_MAX = 300
# JVMs are warm once their compilers together take less than this of one core.
COMPILING_SHARE_MAX = 0.1
# A rule's topics only grow, and the runs themselves need this much.
FREE_BYTES_MIN = 12 * GB


@dataclass(frozen=True)
class Plan:
    runs: int
    scale: float
    failures: list[str] = field(default_factory=list, compare=False)
    # The contenders whose JVMs were still compiling when they were measured.
    lukewarm: list[str] = field(default_factory=list, compare=False)

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """Notes a failure and goes on, so that one contender or row does not cost the others."""
        try:
            yield
        except Exception as error:  # noqa: BLE001
            self.failures.append(name)
            print(f"  {name} failed: {error if isinstance(error, Failure) else traceback.format_exc()}", flush=True)

    def scaled(self, count: float) -> int:
        return max(1, round(count * self.scale))

    def warm_up(self, system: Log, work: Callable[[], float]) -> None:
        """Repeats `work`, which returns how many seconds of load it gave. Five JVMs on two cores take minutes."""
        pids, first = [*system.pids(), system.driver.process.child.pid], time.monotonic()
        while True:
            began, compiled, left = time.monotonic(), compiler_seconds(pids), self.scale * WARM_UP_ROUND_SECONDS
            while left > 0:
                left -= work()
            share = (compiler_seconds(pids) - compiled) / (time.monotonic() - began)
            seconds, is_full = time.monotonic() - first, shutil.disk_usage(tempfile.gettempdir()).free < FREE_BYTES_MIN
            if share < COMPILING_SHARE_MAX or seconds > self.scale * WARM_UP_SECONDS_MAX or is_full:
                print(f"    warmed up for {seconds:.0f} s, compiling {share:.0%} of the last round", flush=True)
                if share >= COMPILING_SHARE_MAX:
                    self.lukewarm.append(f"{type(system).__name__}, with {share:.0%} of a core after {seconds:.0f} s")
                return

    def repeat(self, run: Callable[[], T]) -> list[T]:
        return [run() for _ in range(self.runs)]


@dataclass
class Figure:
    title: str
    unit: str
    more_is_better: bool
    # Each contender's runs.
    runs: dict[str, list[float]] = field(default_factory=dict)

    def add(self, contender: str, runs: list[float]) -> None:
        self.runs[contender] = runs
        print(f"    {self.title}, {contender}: {', '.join(map(rounded, runs))} {self.unit}", flush=True)

    def of(self, contender: str) -> float:
        if contender not in self.runs:
            raise Failure(f"{contender} has no figure")
        return median(self.runs[contender])

    def lead(self, over: str, ours: str = "Cauce") -> float:
        """How many times better."""
        return self.of(ours) / self.of(over) if self.more_is_better else self.of(over) / self.of(ours)

    def best(self, prefix: str) -> str:
        return min((name for name in self.runs if name.startswith(prefix)), key=self.lead)


class Goal(NamedTuple):
    text: str
    is_met: bool


def lead_goal(figure: Figure, over: str, times: float) -> Goal:
    lead = figure.lead(over)
    return Goal(f"{lead:.2f} times better than {over}, for a goal of {times:g}", lead >= times)


def either(first: Goal, second: Goal) -> Goal:
    return Goal(f"{first.text}; or {second.text}", first.is_met or second.is_met)


class Row(NamedTuple):
    # How many times better Cauce is than the first peer that the goals name.
    ratio: float
    goals: list[Goal]
    figures: list[Figure]


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

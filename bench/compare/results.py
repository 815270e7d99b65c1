"""What a row measures, and how that is judged."""

from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple, TypeVar

from .system import Contender, Log

T = TypeVar("T")

JVM_WARM_UP_SECONDS = 45
WARM_UP_SECONDS = 3


@dataclass(frozen=True)
class Plan:
    runs: int
    scale: float

    def scaled(self, count: float) -> int:
        return max(1, round(count * self.scale))

    def warm_up(self, contender: Contender[Log], work: Callable[[], float]) -> None:
        """Repeats `work`, which returns how many seconds of load it gave."""
        left = self.scale * (JVM_WARM_UP_SECONDS if contender.has_jvm else WARM_UP_SECONDS)
        while left > 0:
            left -= work()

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
        print(f"    {self.title}: {', '.join(map(rounded, runs))} {self.unit}", flush=True)

    def of(self, contender: str) -> float:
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

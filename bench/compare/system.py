"""What the rows need of a system."""

import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from .driver import Driver

BROKERS = 3
PARTITIONS = 6
INPUT, OUTPUT = "payments", "results"


class Log(ABC):
    """Three servers that keep their data under `folder`, and a driver that is connected to them."""

    driver: Driver
    folder: Path

    @abstractmethod
    def pids(self) -> list[int]:
        """Of everything but the driver."""


class Processor(Log):
    """A log that also runs a rule from INPUT to OUTPUT, exactly once."""

    @abstractmethod
    def deploy(self, rule: str, tasks: int) -> None:
        """Returns once it runs."""

    @abstractmethod
    def prepare_kill(self) -> Callable[[], None]:
        """Waits until it is ready to fail over. Returns what kills the process that runs its only task."""

    @abstractmethod
    def revive(self) -> None:
        """Starts what has been killed."""


S_co = TypeVar("S_co", bound=Log, covariant=True)


@dataclass(frozen=True)
class Contender(Generic[S_co]):
    name: str
    start: Callable[[ExitStack], S_co]

    @contextmanager
    def running(self) -> Iterator[S_co]:
        print(f"  {self.name}", flush=True)
        # What an earlier one left unwritten is not this one's to wait for.
        os.sync()
        with ExitStack() as stack:
            yield self.start(stack)


def scratch_folder(stack: ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cauce-bench-")))

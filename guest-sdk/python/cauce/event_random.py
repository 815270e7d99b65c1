"""Makes the `random` module follow from the event, so that a retry or a replay draws the same numbers."""

import os
import random
from typing import Any


class EventRandom(random.Random):
    """Seeds itself from WASI at an event's first draw, so an event that draws nothing pays nothing."""

    _seeded = False

    def install(self) -> None:
        """Takes over the module's functions. Call it before anything can say `from random import choice`."""
        for name in random.__all__:
            if isinstance(getattr(getattr(random, name), "__self__", None), random.Random):
                setattr(random, name, getattr(self, name))

    def forget(self) -> None:
        self._seeded = False
        self.gauss_next = None

    def seed(self, a: Any = None, version: int = 2) -> None:
        super().seed(int.from_bytes(os.urandom(16)) if a is None else a, version)
        self._seeded = True

    def getstate(self) -> tuple[Any, ...]:
        if not self._seeded:
            self.seed()
        return super().getstate()

    def setstate(self, state: tuple[Any, ...]) -> None:
        super().setstate(state)
        self._seeded = True

    # Every other method draws through these two.

    def random(self) -> float:
        if not self._seeded:
            self.seed()
        return super().random()

    def getrandbits(self, k: int, /) -> int:
        if not self._seeded:
            self.seed()
        return super().getrandbits(k)

"""The timers that a call has set, cancelled or fired, which the broker does not know of yet."""

from heapq import heappop, heappush
from typing import Final

from . import wire

EXPIRY: Final = "cauce.expiry"

_CANCELLED = (wire.NO_CLOCK, 0, 0)

# Time, key and name, with the absent key first. Text sorts as its UTF-8 does.
Order = tuple[int, bool, bytes, str]


def order(timestamp: int, key: bytes | None, name: str) -> Order:
    return timestamp, key is not None, key or b"", name


class Timers:
    def __init__(self, keys: list[wire.Key]) -> None:
        self._keys = keys
        # The clock, timestamp and delay that each slot and name was last given.
        self._changes: dict[tuple[int, str], tuple[int, int, int]] = {}
        # A heap of those in event time, with their slots. One that was replaced stays until it reaches the top.
        self._queue: list[tuple[Order, int]] = []

    def set(self, slot: int, name: str, timestamp: int) -> None:
        self._changes[slot, name] = wire.EVENT_TIME, timestamp, 0
        heappush(self._queue, (order(timestamp, self._keys[slot].key, name), slot))

    def set_wall(self, slot: int, name: str, timestamp: int, delay: int) -> None:
        self._changes[slot, name] = wire.WALL_CLOCK, timestamp, delay

    def cancel(self, slot: int, name: str) -> None:
        self._changes[slot, name] = _CANCELLED

    def supersede(self, timer: wire.Event) -> bool:
        """Whether a timer in the batch is out of date."""
        return (timer.slot, timer.name) in self._changes

    def next_before(self, event: wire.Event) -> tuple[int, str, int] | None:
        """The slot, name and time of the first timer that must fire before the event. Cancel it to get the next."""
        queue = self._queue
        while queue and queue[0][0][0] <= event.watermark:
            place, slot = queue[0]
            timestamp, _, _, name = place
            if self._changes[slot, name] != (wire.EVENT_TIME, timestamp, 0):
                heappop(queue)
                continue
            key = self._keys[event.slot].key
            if event.clock == wire.EVENT_TIME and place >= order(event.timestamp, key, event.name):
                break
            return slot, name, timestamp
        return None

    def effects(self) -> list[bytes]:
        return [wire.timer(slot, name, *change) for (slot, name), change in self._changes.items()]

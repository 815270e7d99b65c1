"""What a call has done so far, other than to the keys' values."""

from collections.abc import Iterator

from . import wire
from .host import Host
from .timers import Timers

# Most scans want only a few entries, so pages begin small.
_PAGE_MIN, _PAGE_MAX = 16, 1024


class Effects:
    def __init__(self, host: Host, keys: list[wire.Key]) -> None:
        self.host = host
        self.keys = keys
        self.outputs: list[bytes] = []
        self.timers = Timers(keys)
        # The bytes of the outputs and the puts, as the broker counts them.
        self.size = 0

    def output(self, item: bytes) -> None:
        self.outputs.append(item)
        self.size += len(item)

    def put(self, slot: int, name: bytes, value: bytes | None) -> None:
        self.host.put(slot, name, value)
        self.size += len(self.keys[slot].key or b"") + len(name) + len(value or b"")

    def scan(self, slot: int, start: bytes, end: bytes) -> Iterator[tuple[bytes, bytes]]:
        limit = _PAGE_MIN
        # A short page need not be the last.
        while start < end and (page := self.host.scan(slot, start, end, limit)):
            yield from page
            start, limit = page[-1][0] + b"\0", min(limit * 4, _PAGE_MAX)

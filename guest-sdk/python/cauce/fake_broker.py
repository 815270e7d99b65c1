"""A broker's side of the ABI, in memory, for tests."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace

from . import wire
from .errors import Reject, Retry

# An event with its key. The slot is filled in when it is put in a batch.
Keyed = tuple[bytes | None, wire.Event]


@dataclass(frozen=True)
class Message:
    """An emitted record, as a consumer would get it."""

    output: str
    key: bytes | None
    value: bytes | None
    timestamp: int
    headers: list[wire.Header]


@dataclass(frozen=True)
class Timer:
    clock: int
    timestamp: int
    # When it falls due, on its clock.
    due: int


class FakeBroker:
    """Holds one partition's state, and is the `Host` of the guest that it calls."""

    def __init__(self, outputs: list[str], tables: int, state_version: int) -> None:
        self.outputs = outputs
        self.state_version = state_version
        self.wall_clock = 0
        # Each key's value and its version.
        self.states: dict[bytes | None, tuple[bytes, int]] = {}
        self.entries: dict[bytes | None, dict[bytes, bytes]] = {}
        self.timers: dict[tuple[bytes | None, str], Timer] = {}
        self.tables: list[dict[bytes, bytes | None]] = [{} for _ in range(tables)]
        self.messages: list[Message] = []
        self.logs: list[str] = []
        self._keys: list[bytes | None] = []
        # The entries of each slot that the current call has written to, kept apart until it succeeds.
        self._drafts: dict[int, dict[bytes, bytes]] = {}

    def run(self, process: Callable[[bytes], bytes], events: list[Keyed]) -> int:
        """Applies the effects of one call, and returns how many events it handled. Raises its failure, if any."""
        self._drafts = {}
        items = read_items(process(self.write_batch(events)))
        handled = len(events)
        for kind, fields in items:
            if kind == wire.FAILURE:
                _, verdict = wire.FAILURE_FIELDS.unpack_from(fields)
                message, _ = wire.read_text(fields, wire.FAILURE_FIELDS.size)
                raise Reject(message) if verdict == wire.REJECT else Retry(message)
            if kind == wire.STOP:
                (handled,) = wire.U32.unpack_from(fields)
        for key, event in events[:handled]:
            if event.clock:
                self.timers.pop((key, event.name), None)
        self.entries.update((self._keys[slot], draft) for slot, draft in self._drafts.items())
        for kind, fields in items:
            self._apply(kind, fields)
        return handled

    def write_batch(self, events: list[Keyed]) -> bytes:
        slots: dict[bytes | None, int] = {}
        items = []
        for key, event in events:
            if key not in slots:
                slots[key] = len(slots)
                state, version = self.states.get(key, (None, 0))
                items.append(wire.item(wire.KEY, wire.sized(key) + wire.sized(state) + wire.U32.pack(version)))
            items.append(_write_event(replace(event, slot=slots[key])))
        self._keys = list(slots)
        return b"".join(items)

    def log(self, line: str) -> None:
        self.logs.append(line)

    def enter(self, slot: int, timestamp: int, offset: int) -> None:
        pass

    def get(self, slot: int, name: bytes) -> bytes | None:
        return self._entries_of(slot).get(name)

    def put(self, slot: int, name: bytes, value: bytes | None) -> None:
        if slot not in self._drafts:
            self._drafts[slot] = dict(self._entries_of(slot))
        if value is None:
            self._drafts[slot].pop(name, None)
        else:
            self._drafts[slot][name] = value

    def scan(self, slot: int, start: bytes, end: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        entries = self._entries_of(slot)
        names = sorted(entries)
        return [(name, entries[name]) for name in names[bisect_left(names, start) : bisect_left(names, end)][:limit]]

    def look_up(self, table: int, key: bytes) -> bytes | None:
        return self.tables[table].get(key)

    def _entries_of(self, slot: int) -> dict[bytes, bytes]:
        return self._drafts.get(slot, self.entries.get(self._keys[slot], {}))

    def _apply(self, kind: int, fields: bytes) -> None:
        if kind == wire.OUTPUT:
            _, output, timestamp = wire.OUTPUT_FIELDS.unpack_from(fields)
            key, at = wire.read_bytes(fields, wire.OUTPUT_FIELDS.size)
            value, at = wire.read_bytes(fields, at)
            headers = wire.read_headers(wire.read_bytes(fields, at)[0] or b"")
            self.messages.append(Message(self.outputs[output], key, value, timestamp, headers))
        elif kind == wire.STATE:
            (slot,), (state, _) = wire.U32.unpack_from(fields), wire.read_bytes(fields, wire.U32.size)
            if state is None:
                self.states.pop(self._keys[slot], None)
            else:
                self.states[self._keys[slot]] = state, self.state_version
        elif kind == wire.TIMER:
            slot, clock, timestamp, delay = wire.TIMER_FIELDS.unpack_from(fields)
            name, _ = wire.read_text(fields, wire.TIMER_FIELDS.size)
            if clock == wire.NO_CLOCK:
                self.timers.pop((self._keys[slot], name), None)
            else:
                due = timestamp if clock == wire.EVENT_TIME else self.wall_clock + delay
                self.timers[self._keys[slot], name] = Timer(clock, timestamp, due)


def read_items(buffer: bytes) -> list[tuple[int, bytes]]:
    items, end = [], 0
    while end < len(buffer):
        kind, size = wire.ITEM.unpack_from(buffer, end)
        end += wire.ITEM.size + size
        items.append((kind, buffer[end - size : end]))
    return items


def _write_event(event: wire.Event) -> bytes:
    common = event.slot, event.partition, event.attempt, event.timestamp, event.watermark
    if event.clock:
        return wire.item(wire.DUE, wire.DUE_FIELDS.pack(*common, event.clock) + wire.sized(event.name.encode()))
    fields = wire.RECORD_FIELDS.pack(*common, event.input, event.flags, event.offset)
    return wire.item(wire.RECORD, fields + wire.sized(event.value) + wire.sized(event.headers))

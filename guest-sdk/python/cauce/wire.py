"""A guest's side of the two buffers: it reads a batch and writes effects. docs/guest-abi.md has the layouts."""

from collections.abc import Iterable
from dataclasses import dataclass
from struct import Struct
from typing import Final

Header = tuple[str, bytes | None]

ABSENT: Final = 0xFFFF_FFFF
NO_WATERMARK: Final = -(2**63)
# In place of an event's number, for a timer that the guest fired.
FIRED: Final = 0xFFFF_FFFF
LATE: Final = 1

# The kinds of a batch's items, and of effects.
KEY, RECORD, DUE = 1, 2, 3
OUTPUT, STATE, FAILURE, TIMER, STOP = 1, 2, 3, 4, 5
# Clocks. An event on none is a record, and a timer on none is cancelled.
NO_CLOCK, EVENT_TIME, WALL_CLOCK = 0, 1, 2
RETRY, REJECT = 1, 2

# The fields of fixed size that each item begins with.
ITEM: Final = Struct("<BI")
U32: Final = Struct("<I")
RECORD_FIELDS: Final = Struct("<IIIqqIIQ")
DUE_FIELDS: Final = Struct("<IIIqqI")
OUTPUT_FIELDS: Final = Struct("<IIq")
FAILURE_FIELDS: Final = Struct("<II")
TIMER_FIELDS: Final = Struct("<IIqQ")

_ABSENT_BYTES = U32.pack(ABSENT)


@dataclass(slots=True)
class Key:
    key: bytes | None
    state: bytes | None
    version: int


@dataclass(slots=True)
class Event:
    """A record, or a timer if it has a clock."""

    slot: int
    partition: int
    attempt: int
    timestamp: int
    watermark: int
    input: int = 0
    flags: int = 0
    offset: int = 0
    value: bytes | None = None
    # Still encoded, since few functions look at them.
    headers: bytes = b""
    clock: int = NO_CLOCK
    name: str = ""


def read_batch(batch: bytes) -> tuple[list[Key], list[Event]]:
    keys, events = [], []
    end = 0
    while end < len(batch):
        kind, size = ITEM.unpack_from(batch, end)
        at = end + ITEM.size
        end = at + size
        if kind == RECORD:
            event = Event(*RECORD_FIELDS.unpack_from(batch, at))
            event.value, at = read_bytes(batch, at + RECORD_FIELDS.size)
            event.headers = read_bytes(batch, at)[0] or b""
            events.append(event)
        elif kind == KEY:
            key, at = read_bytes(batch, at)
            state, at = read_bytes(batch, at)
            keys.append(Key(key, state, *U32.unpack_from(batch, at)))
        elif kind == DUE:
            *fields, clock = DUE_FIELDS.unpack_from(batch, at)
            event = Event(*fields)
            event.clock, event.name = clock, read_text(batch, at + DUE_FIELDS.size)[0]
            events.append(event)
    return keys, events


def read_bytes(buffer: bytes, at: int) -> tuple[bytes | None, int]:
    """The field, and where the next begins."""
    (length,) = U32.unpack_from(buffer, at)
    at += 4
    return (None, at) if length == ABSENT else (buffer[at : at + length], at + length)


def read_text(buffer: bytes, at: int) -> tuple[str, int]:
    data, at = read_bytes(buffer, at)
    return (data or b"").decode(), at


def read_headers(buffer: bytes) -> list[Header]:
    headers, at = [], 0
    while at < len(buffer):
        name, at = read_text(buffer, at)
        value, at = read_bytes(buffer, at)
        headers.append((name, value))
    return headers


def item(kind: int, fields: bytes) -> bytes:
    return ITEM.pack(kind, len(fields)) + fields


def sized(data: bytes | None) -> bytes:
    return _ABSENT_BYTES if data is None else U32.pack(len(data)) + data


def as_bytes(data: bytes | str | None) -> bytes | None:
    return data.encode() if isinstance(data, str) else data


def headers(pairs: Iterable[tuple[str, bytes | str | None]]) -> bytes:
    return b"".join(sized(name.encode()) + sized(as_bytes(value)) for name, value in pairs)


def output(event: int, output: int, timestamp: int, key: bytes | None, value: bytes | None, headers: bytes) -> bytes:
    return item(OUTPUT, OUTPUT_FIELDS.pack(event, output, timestamp) + sized(key) + sized(value) + sized(headers))


def state(slot: int, state: bytes | None) -> bytes:
    return item(STATE, U32.pack(slot) + sized(state))


def failure(event: int, verdict: int, message: str) -> bytes:
    return item(FAILURE, FAILURE_FIELDS.pack(event, verdict) + sized(message.encode(errors="backslashreplace")))


def timer(slot: int, name: str, clock: int, timestamp: int, delay: int) -> bytes:
    return item(TIMER, TIMER_FIELDS.pack(slot, clock, timestamp, delay) + sized(name.encode()))


def stop(event: int) -> bytes:
    return item(STOP, U32.pack(event))

"""What a function can see and do while it handles an event."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from types import EllipsisType
from typing import Any, Generic, TypeVar, overload

from . import codec, wire
from .codec import Raw
from .effects import Effects
from .errors import Reject
from .names import Names
from .ordered_map import OrderedMap
from .timers import EXPIRY
from .times import MILLISECOND, from_millis, to_millis

Output_contra = TypeVar("Output_contra", contravariant=True)
K = TypeVar("K")
V = TypeVar("V")

Headers = Mapping[str, bytes | str | None] | Iterable[tuple[str, bytes | str | None]]

_TIMER_NAME_BYTES_MAX = 255


class Context(Generic[Output_contra]):
    """The record or timer being handled. Wherever it takes a time, that is a datetime or milliseconds since 1970."""

    __slots__ = ("_effects", "_event", "_inputs", "_now", "_number", "_outputs", "_tables")

    def __init__(self, effects: Effects, inputs: Names, outputs: Names, tables: Names) -> None:
        self._effects = effects
        self._inputs, self._outputs, self._tables = inputs, outputs, tables

    def _enter(self, event: wire.Event, number: int) -> None:
        self._event = event
        self._number = number
        self._now: datetime | None = None

    @property
    def now(self) -> datetime:
        """The event's own time, in UTC, so a replay of old records gives the answers that a live run gave."""
        if self._now is None:
            try:
                self._now = from_millis(self._event.timestamp)
            except OverflowError:
                raise Reject(f"the timestamp {self._event.timestamp} is beyond what a datetime holds") from None
        return self._now

    @property
    def now_ms(self) -> int:
        return self._event.timestamp

    @property
    def watermark(self) -> datetime | None:
        """How far event time has come, if it has begun."""
        if (millis := self.watermark_ms) is None:
            return None
        try:
            return from_millis(millis)
        except OverflowError:
            return (datetime.max if millis > 0 else datetime.min).replace(tzinfo=UTC)

    @property
    def watermark_ms(self) -> int | None:
        return None if self._event.watermark == wire.NO_WATERMARK else self._event.watermark

    @property
    def is_late(self) -> bool:
        return bool(self._event.flags & wire.LATE)

    @property
    def key(self) -> bytes | None:
        """The key that selected the state."""
        return self._effects.keys[self._event.slot].key

    @property
    def headers(self) -> list[wire.Header]:
        """In order, and a name may repeat. A timer has none."""
        return wire.read_headers(self._event.headers)

    @property
    def input(self) -> str | None:
        """The name of the input that the record is from. `None` in a timer."""
        return None if self._event.clock else self._inputs.all[self._event.input]

    @property
    def partition(self) -> int:
        return self._event.partition

    @property
    def offset(self) -> int | None:
        """`None` in a timer."""
        return None if self._event.clock else self._event.offset

    @property
    def attempt(self) -> int:
        """Which attempt at this event this is, from 1."""
        return self._event.attempt

    @property
    def timer(self) -> str | None:
        """The name of the timer that has fired. `None` in a record."""
        return self._event.name if self._event.clock else None

    def emit(self, value: Output_contra | Raw) -> None:
        """Emits a record to the first output, with the event's key and time, and no headers."""
        self._write(0, self._event.timestamp, self.key, value, b"")

    def emit_to(self, output: str, value: object) -> None:
        """Like `emit`, to the output of that name, whose values may be of another type."""
        self._write(self._outputs.number(output), self._event.timestamp, self.key, value, b"")

    def send(
        self,
        value: object,
        *,
        output: str | None = None,
        key: bytes | str | EllipsisType | None = ...,
        timestamp: datetime | int | None = None,
        headers: Headers = (),
    ) -> None:
        """Like `emit`, but for what is given. `key=None` sends a record without a key."""
        self._write(
            0 if output is None else self._outputs.number(output),
            self._event.timestamp if timestamp is None else to_millis(timestamp),
            self.key if isinstance(key, EllipsisType) else wire.as_bytes(key),
            value,
            encode_headers(headers),
        )

    def set_timer(self, at: datetime | int, name: str = "") -> None:
        """Has `on_timer` called once the watermark reaches that time. It replaces the key's timer of that name."""
        event, timestamp = self._event, to_millis(at)
        if event.clock == wire.EVENT_TIME and name == event.name and timestamp <= event.timestamp:
            raise Reject(f'the timer "{name}" set itself again for no later a time, so it would fire for ever')
        self._effects.timers.set(event.slot, _checked(name), timestamp)

    def set_wall_timer(self, delay: timedelta, name: str = "") -> None:
        """Like `set_timer`, but after a delay on the broker's clock, whether or not records arrive."""
        millis = max(delay // MILLISECOND, 0)
        timestamp = min(self._event.timestamp + millis, 2**63 - 1)
        self._effects.timers.set_wall(self._event.slot, _checked(name), timestamp, millis)

    def cancel_timer(self, name: str = "") -> None:
        self._effects.timers.cancel(self._event.slot, _checked(name))

    def expire_at(self, at: datetime | int) -> None:
        """Deletes the key's state and maps once the watermark reaches that time. The last call counts."""
        self._effects.timers.set(self._event.slot, EXPIRY, to_millis(at))

    def cancel_expiry(self) -> None:
        self._effects.timers.cancel(self._event.slot, EXPIRY)

    @overload
    def map(self, name: str, key_type: type[K], value_type: type[V]) -> OrderedMap[K, V]: ...
    @overload
    def map(self, name: str, key_type: type[K], value_type: object = Any) -> OrderedMap[K, Any]: ...
    def map(self, name: str, key_type: type[K], value_type: object = Any) -> OrderedMap[K, Any]:
        """One of this key's ordered maps. Its keys are bytes, text, integers, datetimes, or tuples of those."""
        return OrderedMap(self._effects, self._event.slot, name, key_type, value_type)

    @overload
    def look_up(self, table: str, key: bytes | str, value_type: type[V]) -> V | None: ...
    @overload
    def look_up(self, table: str, key: bytes | str, value_type: object = Any) -> Any: ...
    def look_up(self, table: str, key: bytes | str, value_type: Any = Any) -> Any:
        """The latest value of a key in a lookup table, read as an input is, or `None` if it has none."""
        data = self._effects.host.look_up(self._tables.number(table), _key_bytes(key))
        try:
            return None if data is None else codec.decoder(value_type)(data)
        except codec.BAD_DATA as error:
            raise Reject(f'the value of {key!r} in the table "{table}" does not fit its type: {error}') from error

    def log(self, line: object) -> None:
        """Adds a line to `cauce function logs`, as `print` does."""
        self._effects.host.log(str(line).encode(errors="backslashreplace").decode())

    def _write(self, output: int, timestamp: int, key: bytes | None, value: object, headers: bytes) -> None:
        if not self._outputs.all:
            raise Reject("the function emitted a record, but is deployed without an output")
        if timestamp < 0:
            raise Reject(f"an output's timestamp cannot be before 1970, as {timestamp} is")
        self._effects.output(wire.output(self._number, output, timestamp, key, codec.encode(value), headers))


def encode_headers(headers: Headers) -> bytes:
    return wire.headers(headers.items() if isinstance(headers, Mapping) else headers)


def _key_bytes(key: object) -> bytes:
    # The bindings trap on a wrong type, and a trap cannot say which line was at fault.
    if isinstance(key, str):
        return key.encode()
    if isinstance(key, bytes):
        return key
    raise TypeError(f"a table's key is bytes or text, not {type(key).__name__}")


def _checked(name: str) -> str:
    if name == EXPIRY:
        raise Reject(f'the timer "{EXPIRY}" belongs to expire_at')
    if len(name.encode()) > _TIMER_NAME_BYTES_MAX:
        raise Reject(f"a timer's name is at most {_TIMER_NAME_BYTES_MAX} bytes")
    return name

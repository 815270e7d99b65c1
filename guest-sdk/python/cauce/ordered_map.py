"""State too large to read whole for each event."""

from collections.abc import Iterator
from functools import cache
from typing import Any, Generic, TypeVar, get_origin

from . import entry_names
from .codec import BAD_DATA, Stored
from .effects import Effects
from .entry_names import Part
from .errors import Retry
from .shapes import Shape, shape_of, unalias

K = TypeVar("K")
V = TypeVar("V")


class OrderedMap(Generic[K, V]):
    """Entries that belong to the event's key, sorted by keys of their own. `cx.map` opens one."""

    def __init__(self, effects: Effects, slot: int, name: str, key_type: Any, value_type: Any) -> None:
        self._effects = effects
        self._slot = slot
        self._name = name
        self._prefix = entry_names.encode([name])
        self._key, self._key_is_tuple, self._value = _codecs(key_type, value_type)

    def get(self, key: K) -> V | None:
        data = self._effects.host.get(self._slot, self._entry_name(key))
        return None if data is None else self._value.decode(data)

    def put(self, key: K, value: V) -> None:
        self._effects.put(self._slot, self._entry_name(key), self._value.encode(value))

    def remove(self, key: K) -> None:
        self._effects.put(self._slot, self._entry_name(key), None)

    def range(
        self, start: Part | tuple[Part, ...] | None = None, end: Part | tuple[Part, ...] | None = None
    ) -> Iterator[tuple[K, V]]:
        """The entries from `start` on and before `end`, in order. A bound may be just the first parts of a tuple.

        They are read a page at a time. It is safe to change those already seen, but a change ahead may be missed.
        """
        low = self._prefix + (b"" if start is None else _encode_bound(start))
        high = self._prefix + (entry_names.END if end is None else _encode_bound(end))
        for name, data in self._effects.scan(self._slot, low, high):
            yield self._read_key(name), self._value.decode(data)

    def _entry_name(self, key: K) -> bytes:
        plain = self._key.write(key)
        return self._prefix + entry_names.encode(plain if self._key_is_tuple else [plain])

    def _read_key(self, name: bytes) -> Any:
        try:
            parts = entry_names.decode(name[len(self._prefix) :])
            return self._key.read(parts[0] if len(parts) == 1 and not self._key_is_tuple else parts)
        except BAD_DATA as error:
            raise Retry(f'a key of the map "{self._name}" does not fit its type: {error}') from error


def _encode_bound(bound: Part | tuple[Part, ...]) -> bytes:
    return entry_names.encode(bound if isinstance(bound, tuple) else [bound])


@cache
def _codecs(key_type: Any, value_type: Any) -> tuple[Shape, bool, Stored]:
    key_type = unalias(key_type)
    is_tuple = (get_origin(key_type) or key_type) is tuple
    return shape_of(key_type, stored=True), is_tuple, Stored(value_type, "a map's entry")

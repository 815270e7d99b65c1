"""How values become bytes and back: JSON for records, MessagePack for what is stored."""

import dataclasses
import json
from collections import deque
from collections.abc import Callable
from datetime import datetime, timedelta
from enum import Enum
from functools import cache
from itertools import accumulate
from typing import Any, Final, NoReturn

import msgpack  # type: ignore[import-untyped]

from .errors import Reject, Retry
from .shapes import shape_of, unalias
from .times import MILLISECOND, to_millis

# What bad data raises, here or in a dataclass's `__post_init__`.
BAD_DATA: Final = (ValueError, TypeError, OverflowError, RecursionError)

_DEPTH_MAX = 128
_DEPTH_STEPS = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_NOT_BRACKETS = bytes(byte for byte in range(256) if byte not in _DEPTH_STEPS)


@dataclasses.dataclass(frozen=True, slots=True)
class Raw:
    """A record's value as it is, instead of as JSON. `None` is a tombstone, which differs from `b""` and `b"null"`."""

    data: bytes | None


TOMBSTONE: Final = Raw(None)


@cache
def decoder(hint: Any) -> Callable[[bytes | None], Any]:
    """Reads a record's value as that type. A tombstone reads as `null`, so an optional type accepts one."""
    if unalias(hint) is Raw:
        return Raw
    read = shape_of(hint, stored=False).read
    return lambda data: read(None if data is None else _parse_json(data))


def encode(value: object) -> bytes | None:
    if isinstance(value, Raw):
        return value.data
    try:
        return _JSON_ENCODER.encode(value).encode()
    except BAD_DATA as error:
        raise Reject(f"a value cannot be written as JSON: {error}") from error


class Stored:
    """The codec of a state's or an entry's type. Data that does not fit is a failure, never a fresh start."""

    def __init__(self, hint: Any, what: str) -> None:
        self._read, self._write = shape_of(hint, stored=True)
        self._what = what

    def encode(self, value: object) -> bytes:
        try:
            data: bytes = _PACKER.pack(self._write(value))
        except BAD_DATA as error:
            raise Retry(f"{self._what} cannot be stored: {error}") from error
        return data

    def decode(self, data: bytes) -> Any:
        plain = self.unpack(data)
        try:
            return self._read(plain)
        except BAD_DATA as error:
            raise Retry(f"{self._what} does not fit its type: {error}") from error

    def unpack(self, data: bytes) -> Any:
        try:
            return msgpack.unpackb(data, strict_map_key=False)
        except (*BAD_DATA, msgpack.UnpackException) as error:
            raise Retry(f"{self._what} is not MessagePack: {str(error) or type(error).__name__}") from error


def _parse_json(data: bytes) -> Any:
    # In a component the parser runs out of stack, which is a trap, before Python would raise RecursionError.
    if len(data) > _DEPTH_MAX and data.count(b"[") + data.count(b"{") > _DEPTH_MAX and _depth(data) > _DEPTH_MAX:
        raise ValueError(f"it is nested more than {_DEPTH_MAX} deep")
    return _JSON_DECODER.decode(data.decode())


def _depth(data: bytes) -> int:
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    outside_strings = b"".join(unescaped.split(b'"')[::2])
    return max(accumulate(map(_DEPTH_STEPS.__getitem__, outside_strings.translate(None, _NOT_BRACKETS))), default=0)


def _to_json(value: Any) -> Any:
    cls: type = type(value)
    if (names := _field_names(cls)) is not None:
        return {name: getattr(value, name) for name in names}
    if isinstance(value, datetime):
        return to_millis(value)
    if isinstance(value, timedelta):
        return value // MILLISECOND
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, deque):
        return list(value)
    raise TypeError(f"it has no form for {cls.__name__}")


@cache
def _field_names(cls: type) -> list[str] | None:
    return [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else None


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number in JSON")


_JSON_DECODER = json.JSONDecoder(parse_constant=_refuse_constant)
_JSON_ENCODER = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, allow_nan=False, default=_to_json)
# Strict, because a tuple under `Any` would come back as a list, but only where a batch happened to end.
_PACKER = msgpack.Packer(strict_types=True)

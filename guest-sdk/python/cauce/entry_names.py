"""The names of entries: runs of parts, encoded so that the bytes sort as the parts do."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Final

from .times import to_millis

Part = bytes | str | int | datetime

# Above the first byte of every part.
END: Final = b"\xff"

_BYTES, _TEXT, _NEGATIVE, _NATURAL = 1, 2, 3, 4
_TERMINATOR = re.compile(rb"\x00(?!\xff)")


def encode(parts: Iterable[Part]) -> bytes:
    return b"".join(map(_encode_part, parts))


def decode(name: bytes) -> list[bytes | str | int]:
    parts: list[bytes | str | int] = []
    at = 0
    while at < len(name):
        tag, at = name[at], at + 1
        if tag in (_NEGATIVE, _NATURAL) and at + 8 <= len(name):
            parts.append(int.from_bytes(name[at : at + 8], signed=tag == _NEGATIVE))
            at += 8
        elif tag in (_BYTES, _TEXT) and (terminator := _TERMINATOR.search(name, at)):
            data = name[at : terminator.start()].replace(b"\0\xff", b"\0")
            parts.append(data.decode() if tag == _TEXT else data)
            at = terminator.end()
        else:
            raise ValueError(f"{name!r} is not a run of parts")
    return parts


def _encode_part(part: Part) -> bytes:
    if isinstance(part, datetime):
        part = to_millis(part)
    if isinstance(part, int):
        return b"%c%b" % (_NEGATIVE if part < 0 else _NATURAL, part.to_bytes(8, signed=part < 0))
    if isinstance(part, str):
        return b"%c%b\0" % (_TEXT, part.encode().replace(b"\0", b"\0\xff"))
    if isinstance(part, bytes):
        return b"%c%b\0" % (_BYTES, part.replace(b"\0", b"\0\xff"))
    raise TypeError(f"a map's key is made of bytes, text, integers and datetimes, not {type(part).__name__}")

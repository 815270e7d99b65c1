"""Between a declared type and the plain data that JSON and MessagePack hold.

A type is looked at once, to make closures, so that a record pays only for the checks.
"""

import dataclasses
import reprlib
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from enum import Enum
from operator import call
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, NewType, Union, get_args, get_origin, get_type_hints

from .errors import DeploymentError
from .times import MILLISECOND, from_millis, to_millis

Convert = Callable[[Any], Any]


class Shape(NamedTuple):
    read: Convert
    # It checks as much as `read` does, so that nothing is stored which could not be read back.
    write: Convert


class Mismatch(ValueError):
    """A value is not of its declared type."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.fields: list[str] = []

    def __str__(self) -> str:
        return f"{'.'.join(reversed(self.fields))}: {self.problem}" if self.fields else self.problem


def shape_of(hint: Any, *, stored: bool) -> Shape:
    """The shape of a type in MessagePack if `stored`, or else in JSON."""
    return _Shapes(stored).of(hint)


def unalias(hint: Any) -> Any:
    """What a `NewType` or a `type` statement stands for."""
    if isinstance(hint, NewType):
        return unalias(hint.__supertype__)
    if type(hint).__name__ == "TypeAliasType":
        return unalias(hint.__value__)
    return NoneType if hint is None else hint


def union_members(hint: Any) -> tuple[Any, ...]:
    """Empty unless the type is a union."""
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else ()


def name_of(hint: Any) -> str:
    return hint.__name__ if isinstance(hint, type) else str(hint)


class _Shapes:
    def __init__(self, stored: bool) -> None:
        self.stored = stored
        self.dataclasses: dict[type, Shape] = {}

    def of(self, hint: Any) -> Shape:
        hint = unalias(hint)
        kind, arguments = get_origin(hint) or hint, get_args(hint)
        if hint is Any or hint is object:
            return Shape(_same, _same)
        if hint in _SCALARS and (self.stored or hint is not bytes):
            return _SCALARS[hint]
        if members := union_members(hint):
            shapes = [self.of(member) for member in members if member is not NoneType]
            reads, writes = zip(*shapes, strict=True)
            return Shape(_first_of(reads, NoneType in members), _first_of(writes, NoneType in members))
        if kind is Literal:
            return _choice({value: value for value in arguments})
        if isinstance(hint, type) and issubclass(hint, Enum):
            return _choice({member.value: member for member in hint})
        if isinstance(hint, type) and dataclasses.is_dataclass(hint):
            return self.dataclasses.get(hint) or self._dataclass(hint)
        if kind is tuple and arguments and arguments[-1] is not ...:
            reads, writes = zip(*map(self.of, arguments), strict=True)
            return Shape(_fixed(list, reads, tuple), _fixed(tuple, writes, list))
        if kind in (list, tuple, deque, set, frozenset):
            item = self.of(arguments[0] if arguments else Any)
            # Equal sets must give equal bytes, whatever order they were filled in.
            collect = _sorted if kind in (set, frozenset) else list
            return Shape(_each(list, item.read, kind), _each(kind, item.write, collect))
        if kind is dict:
            return self._dict(*(arguments or (Any, Any)))
        advice = "; use Raw for a record's bytes" if hint is bytes else ""
        raise DeploymentError(f"{name_of(hint)} cannot be {'stored' if self.stored else 'read from JSON'}{advice}")

    def _dict(self, key_hint: Any, value_hint: Any) -> Shape:
        key_hint = unalias(key_hint)
        kind = get_origin(key_hint) or key_hint
        if kind in (tuple, frozenset) or dataclasses.is_dataclass(kind):
            raise DeploymentError(f"a dict's keys must be scalars, not {name_of(key_hint)}")
        key, value = self.of(key_hint), self.of(value_hint)
        # JSON's keys are always text.
        read_key = int if key_hint is int and not self.stored else key.read
        return Shape(_pairs(read_key, value.read), _pairs(key.write, value.write))

    def _dataclass(self, cls: type) -> Shape:
        fields: list[tuple[str, Convert, Convert]] = []
        required: set[str] = set()
        optional: set[str] = set()
        stored = self.stored

        def read(plain: Any) -> Any:
            if type(plain) is not dict:
                raise _expected(f"the fields of {cls.__name__}", plain)
            values = {}
            try:
                for name, read_field, _ in fields:
                    if name in plain:
                        values[name] = read_field(plain[name])
                    elif name in optional:
                        values[name] = None
                    elif name in required:
                        raise Mismatch("it is missing")
            except Mismatch as mismatch:
                mismatch.fields.append(name)
                raise
            # Otherwise renaming a field that has a default would silently reset it.
            if stored and not plain.keys() <= values.keys():
                raise Mismatch(f"{cls.__name__} has no field {next(n for n in plain if n not in values)!r}")
            return cls(**values)

        def write(value: Any) -> Any:
            if type(value) is not cls:
                raise _expected(cls.__name__, value)
            plain = {}
            try:
                for name, _, write_field in fields:
                    plain[name] = write_field(getattr(value, name))
            except Mismatch as mismatch:
                mismatch.fields.append(name)
                raise
            return plain

        # Known before its fields are, since they may refer back to it.
        shape = self.dataclasses[cls] = Shape(read, write)
        hints = get_type_hints(cls)
        for field in dataclasses.fields(cls):
            if field.init:
                fields.append((field.name, *self.of(hints[field.name])))
                if not has_default(field):
                    (optional if NoneType in union_members(unalias(hints[field.name])) else required).add(field.name)
            elif stored:
                raise DeploymentError(f"{cls.__name__}.{field.name} cannot be stored, since it has init=False")
        return shape


def has_default(field: dataclasses.Field[Any]) -> bool:
    return field.default is not dataclasses.MISSING or field.default_factory is not dataclasses.MISSING


def _expected(what: str, found: Any) -> Mismatch:
    return Mismatch(f"expected {what}, found {reprlib.repr(found)}")


def _same(value: Any) -> Any:
    return value


def _sorted(items: Any) -> list[Any]:
    return sorted(items, key=repr)


def _exactly(kind: type, what: str) -> Shape:
    def check(value: Any) -> Any:
        # Not `isinstance`, which takes True for an integer.
        if type(value) is kind:
            return value
        raise _expected(what, value)

    return Shape(check, check)


def _float(value: Any) -> float:
    if type(value) is float or type(value) is int:
        return float(value)
    raise _expected("a number", value)


def _read_time(plain: Any) -> datetime:
    try:
        if type(plain) is int:
            return from_millis(plain)
        if type(plain) is str and (time := datetime.fromisoformat(plain)).tzinfo:
            return time.astimezone(UTC)
    except (ValueError, OverflowError):
        pass
    raise _expected("milliseconds since 1970, or an ISO 8601 time with its zone", plain)


def _write_time(value: Any) -> int:
    if isinstance(value, datetime) and value.tzinfo:
        return to_millis(value)
    raise _expected("a datetime with its zone", value)


def _read_duration(plain: Any) -> timedelta:
    if type(plain) is int:
        return MILLISECOND * plain
    raise _expected("milliseconds", plain)


def _write_duration(value: Any) -> int:
    if isinstance(value, timedelta):
        return value // MILLISECOND
    raise _expected("a timedelta", value)


_SCALARS = {
    NoneType: _exactly(NoneType, "null"),
    bool: _exactly(bool, "true or false"),
    int: _exactly(int, "an integer"),
    str: _exactly(str, "text"),
    bytes: _exactly(bytes, "bytes"),
    float: Shape(_float, _float),
    datetime: Shape(_read_time, _write_time),
    timedelta: Shape(_read_duration, _write_duration),
}


def _choice(values: dict[Any, Any]) -> Shape:
    def converter(pairs: list[tuple[Any, Any]]) -> Convert:
        def convert(value: Any) -> Any:
            for known, result in pairs:
                if type(value) is type(known) and value == known:
                    return result
            raise _expected(" or ".join(repr(known) for known, _ in pairs), value)

        return convert

    return Shape(converter(list(values.items())), converter([(value, plain) for plain, value in values.items()]))


def _first_of(members: tuple[Convert, ...], optional: bool) -> Convert:
    def convert(value: Any) -> Any:
        if value is None and optional:
            return None
        problems = []
        for member in members:
            try:
                return member(value)
            except Mismatch as mismatch:
                if len(members) == 1:
                    raise
                problems.append(str(mismatch))
        raise Mismatch("; or ".join(problems))

    return convert


def _fixed(source: type[Any], items: tuple[Convert, ...], collect: Convert) -> Convert:
    def convert(value: Any) -> Any:
        if not isinstance(value, source) or len(value) != len(items):
            raise _expected(f"a {source.__name__} of {len(items)}", value)
        return collect(map(call, items, value))

    return convert


def _each(source: type[Any], item: Convert, collect: Convert) -> Convert:
    def convert(value: Any) -> Any:
        if not isinstance(value, source):
            raise _expected(f"a {source.__name__}", value)
        return collect(map(item, value))

    return convert


def _pairs(key: Convert, item: Convert) -> Convert:
    def convert(value: Any) -> Any:
        if not isinstance(value, dict):
            raise _expected("a dict", value)
        return {key(k): item(v) for k, v in value.items()}

    return convert

"""Reads a function's fields from the text of its settings."""

import dataclasses
from collections.abc import Callable, Mapping
from datetime import timedelta
from enum import Enum
from types import NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints

from .errors import DeploymentError
from .shapes import has_default, name_of, unalias, union_members
from .times import parse_duration

Parse = Callable[[str], Any]


class Settings:
    """The settings that a dataclass takes."""

    def __init__(self, cls: type) -> None:
        hints = get_type_hints(cls)
        fields = [field for field in dataclasses.fields(cls) if field.init]
        self._parsers = {field.name: _parser(field.name, hints[field.name]) for field in fields}
        self._required = [field.name for field in fields if not has_default(field)]

    def parse(self, texts: Mapping[str, str]) -> dict[str, Any]:
        values = {}
        for name, text in texts.items():
            # A mistyped threshold must not pass unnoticed.
            if name not in self._parsers:
                raise DeploymentError(f'it has no setting named "{name}"; it has {", ".join(self._parsers) or "none"}')
            try:
                values[name] = self._parsers[name](text)
            except (ValueError, OverflowError) as error:
                raise DeploymentError(f'the setting {name}="{text}" is wrong: {error}') from None
        for name in self._required:
            if name not in values:
                raise DeploymentError(f'it needs the setting "{name}"')
        return values


def _parser(name: str, hint: Any) -> Parse:
    hint = unalias(hint)
    kind, arguments = get_origin(hint), get_args(hint)
    if hint is str:
        return str
    if hint is int or hint is float:
        return _number(hint)
    if hint is bool:
        return _choice({"true": True, "false": False})
    if hint is timedelta:
        return lambda text: parse_duration(text.strip())
    if kind is Literal:
        return _choice({str(value): value for value in arguments})
    if isinstance(hint, type) and issubclass(hint, Enum):
        return _choice({str(member.value): member for member in hint})
    if len(members := [member for member in union_members(hint) if member is not NoneType]) == 1:
        return _parser(name, members[0])
    if kind in (list, set, frozenset) or (kind is tuple and arguments[1:] == (...,)):
        item = _parser(name, arguments[0])
        return lambda text: kind(item(part.strip()) for part in text.split(",") if part.strip())
    raise DeploymentError(f'the setting "{name}" cannot be read from text as {name_of(hint)}')


def _number(kind: Parse) -> Parse:
    def parse(text: str) -> Any:
        try:
            return kind(text)
        except ValueError:
            raise ValueError("expected an integer" if kind is int else "expected a number") from None

    return parse


def _choice(values: dict[str, Any]) -> Parse:
    def parse(text: str) -> Any:
        if text.strip() not in values:
            raise ValueError(f"expected {' or '.join(values)}")
        return values[text.strip()]

    return parse

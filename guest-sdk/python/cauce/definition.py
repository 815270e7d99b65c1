"""What a function's class declares, checked once, when it is built."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any, get_args, get_origin

from . import codec
from .errors import DeploymentError, Retry
from .function import AnyFunction, Function
from .settings import Settings
from .shapes import name_of, unalias, union_members


class Definition:
    def __init__(self, cls: type[AnyFunction]) -> None:
        if inspect.isabstract(cls):
            raise DeploymentError(f"{cls.__name__} must define {', '.join(sorted(cls.__abstractmethods__))}")
        _check_declarations(cls)
        input_type, state_type, self.output_type = _type_arguments(cls)
        self.cls = cls
        self.settings = Settings(cls)
        self.decode_input = codec.decoder(input_type)
        self.state = codec.Stored(state_type, "the key's state")

        # `None` from a handler means that it changed the state in place, so it cannot also be a state.
        if union_members(state_type):
            raise DeploymentError(f"the State cannot be {state_type}: make that a field of a dataclass")
        self.new_state = get_origin(state_type) or state_type
        try:
            self.default_state = self.state.encode(self.new_state())
        except (TypeError, Retry):
            raise DeploymentError(
                f"a key begins with the State {name_of(state_type)}(), which cannot be made: "
                "use a list, dict, set, number, text, None, or a dataclass with a valid default for every field"
            ) from None

        self.version = cls.state_version
        self.version_min = self.version if cls.state_version_min is None else cls.state_version_min
        if not 0 <= self.version_min <= self.version < 2**32:
            raise DeploymentError("state_version_min must be from 0 to state_version, which must fit 32 bits")
        if self.version_min < self.version and cls.migrate is Function.migrate:
            raise DeploymentError(f"{cls.__name__} must define migrate, to read state of version {self.version_min}")

    def instantiate(self, settings: Mapping[str, str]) -> AnyFunction:
        return self.cls(**self.settings.parse(settings))


def _type_arguments(cls: type) -> list[Any]:
    for ancestor in cls.__mro__:
        for base in vars(ancestor).get("__orig_bases__", ()):
            if get_origin(base) is Function:
                return [unalias(argument) for argument in get_args(base)]
    raise DeploymentError(f"{cls.__name__} must name its types: class {cls.__name__}(Function[Input, State, Output])")


def _check_declarations(cls: type[Any]) -> None:
    for field in dataclasses.fields(cls):
        if hasattr(Function, field.name):
            raise DeploymentError(f"{field.name} cannot be a setting: assign it without a type")
    for name in ("needs_inputs", "needs_outputs", "needs_tables"):
        if isinstance(getattr(cls, name), str):
            raise DeploymentError(f"{name} must be a tuple of names, such as ({getattr(cls, name)!r},)")

"""What a user subclasses."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, TypeVar, dataclass_transform

from .context import Context
from .errors import Reject

Input = TypeVar("Input")
State = TypeVar("State")
Output = TypeVar("Output")


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(dataclasses.field,))
class Function(ABC, Generic[Input, State, Output]):
    """Code that the brokers run on every record of its inputs.

    A subclass is a frozen dataclass whose fields are its settings. `Input` is read from JSON and `Output` is written
    as JSON, unless they are `Raw`. `State` is what is remembered for each key, or `None` if nothing is. A key begins
    with `State()`, and is forgotten whenever it returns to that.
    """

    state_version: ClassVar[int] = 1
    """The version of the state that it writes."""

    state_version_min: ClassVar[int | None] = None
    """The oldest version that `migrate` can read. Default: none but its own."""

    needs_inputs: ClassVar[Sequence[str]] = ()
    """A deployment that lacks one of these names is refused. Likewise for outputs and tables."""
    needs_outputs: ClassVar[Sequence[str]] = ()
    needs_tables: ClassVar[Sequence[str]] = ()

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        # Frozen, because the broker may drop an instance at any time, and with it whatever was kept on `self`.
        dataclasses.dataclass(cls, frozen=True, kw_only=True)

    @abstractmethod
    def on_record(self, value: Input, state: State, cx: Context[Output], /) -> State | None:
        """Handles one record, with the state of its key. Change the state in place, or return a new one.

        If it raises, all that it did is discarded. It may be called more than once for a record, but takes effect once.
        """

    def on_timer(self, state: State, cx: Context[Output], /) -> State | None:
        """Handles a timer that has fallen due, as `on_record` does a record. Its name is `cx.timer`."""
        raise Reject("a timer has fired, and the function has no on_timer")

    def migrate(self, version: int, stored: Any, /) -> State:
        """Makes the state from one of an older version, which comes as plain dicts, lists and scalars."""
        raise NotImplementedError


AnyFunction = Function[Any, Any, Any]
_Class = TypeVar("_Class", bound=type[AnyFunction])

exported: list[type[AnyFunction]] = []


def export(cls: _Class) -> _Class:
    """Marks the function that the component runs."""
    if not (isinstance(cls, type) and issubclass(cls, Function)):
        raise TypeError("@export goes on a subclass of Function")
    exported.append(cls)
    return cls

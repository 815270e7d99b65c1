"""Runs a function natively, under pytest or unittest."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Generic, TypeVar

from . import codec, wire
from .call import Call
from .codec import Raw
from .context import Headers, encode_headers
from .definition import Definition
from .errors import Failure
from .fake_broker import FakeBroker, Message
from .function import Function
from .instance import Instance
from .timers import order
from .times import MILLISECOND, from_millis, to_millis

Input = TypeVar("Input")
State = TypeVar("State")
Output = TypeVar("Output")

Key = bytes | str | None


class Harness(Generic[Input, State, Output]):
    """Stands in for the brokers, with one partition and one clock, which is both the watermark and the wall clock.

    Records, state and outputs pass through the same buffers as in production. The limits on memory, time and size are
    not applied, and `time` and `random` are the machine's.
    """

    def __init__(
        self,
        function: Function[Input, State, Output] | type[Function[Input, State, Output]],
        settings: Mapping[str, str] | None = None,
        *,
        inputs: Sequence[str] | None = None,
        outputs: Sequence[str] | None = None,
        tables: Sequence[str] | None = None,
        start: datetime | int = 0,
    ) -> None:
        """Takes a function, or its class and the text of its settings.

        The names default to those that it needs. The first output, where `emit` writes, is then `output`.
        """
        if isinstance(function, type):
            definition = Definition(function)
            function = definition.instantiate(settings or {})
        elif settings is None:
            definition = Definition(type(function))
        else:
            raise TypeError("settings go with a function's class, not with an instance")
        self._instance = Instance(
            definition,
            function,
            (function.needs_inputs or ["input"]) if inputs is None else inputs,
            list(dict.fromkeys(["output", *function.needs_outputs])) if outputs is None else outputs,
            function.needs_tables if tables is None else tables,
        )
        self._broker = FakeBroker(self._instance.outputs.all, len(self._instance.tables.all), definition.version)
        self._broker.wall_clock = to_millis(start)
        self._offset = 0

    @property
    def now(self) -> datetime:
        return from_millis(self._broker.wall_clock)

    @property
    def logs(self) -> list[str]:
        """The lines given to `cx.log`."""
        return self._broker.logs

    def send(
        self,
        key: Key,
        value: Input | Raw,
        *,
        input: str | None = None,
        timestamp: datetime | int | None = None,
        headers: Headers = (),
        attempt: int = 1,
    ) -> None:
        """Handles a record, which is late if its timestamp is before `now`. Raises `Reject` or `Retry` if it fails."""
        now = self._broker.wall_clock
        event = wire.Event(0, 0, attempt, now if timestamp is None else to_millis(timestamp), now, offset=self._offset)
        event.input = 0 if input is None else self._instance.inputs.number(input)
        event.flags = wire.LATE if event.timestamp < now else 0
        event.value, event.headers = codec.encode(value), encode_headers(headers)
        self._offset += 1
        self._run(wire.as_bytes(key), event)
        self.advance(timedelta())

    def advance(self, duration: timedelta) -> None:
        """Moves the clock, and fires the timers that fall due on the way. One that fails raises, and is dropped."""
        if duration < timedelta():
            raise ValueError("the clock cannot go back")
        broker = self._broker
        end = broker.wall_clock + duration // MILLISECOND
        while due := [(order(timer.due, *which), which) for which, timer in broker.timers.items() if timer.due <= end]:
            _, (key, name) = min(due)
            timer = broker.timers.pop((key, name))
            now = broker.wall_clock = max(broker.wall_clock, timer.due)
            timestamp = timer.timestamp if timer.clock == wire.EVENT_TIME else max(timer.timestamp, now)
            self._run(key, wire.Event(0, 0, 1, timestamp, now, clock=timer.clock, name=name))
        broker.wall_clock = end

    def take_output(self, key: Key) -> list[Output]:
        """Removes and returns the values emitted so far to the first output with this key."""
        decode = codec.decoder(self._instance.definition.output_type)
        taken, kept = [], []
        for message in self._broker.messages:
            if message.key == wire.as_bytes(key) and message.output == self._broker.outputs[0]:
                taken.append(decode(message.value))
            else:
                kept.append(message)
        self._broker.messages = kept
        return taken

    def take_messages(self) -> list[Message]:
        """Removes and returns every record emitted so far, to any output."""
        messages, self._broker.messages = self._broker.messages, []
        return messages

    def state(self, key: Key) -> State | None:
        """The state stored for this key, if any is."""
        stored = self._broker.states.get(wire.as_bytes(key))
        return None if stored is None else self._instance.definition.state.decode(stored[0])

    def set_state(self, key: Key, stored: Any, *, version: int) -> None:
        """Stores plain dicts, lists and scalars as a function of that state version would have, to try `migrate`."""
        self._broker.states[wire.as_bytes(key)] = codec.Stored(Any, "the state").encode(stored), version

    def set_in_table(self, table: str, key: bytes | str, value: object) -> None:
        """Writes a key of a lookup table. `TOMBSTONE` deletes it."""
        self._broker.tables[self._instance.tables.number(table)][wire.as_bytes(key) or b""] = codec.encode(value)

    def _run(self, key: bytes | None, event: wire.Event) -> None:
        cause: BaseException | None = None

        def process(batch: bytes) -> bytes:
            nonlocal cause
            call = Call(self._instance, self._broker, batch)
            effects, cause = call.run(), call.error
            return effects

        try:
            self._broker.run(process, [(key, event)])
        except Failure as failure:
            raise failure from cause

"""Runs a function, event by event, over one batch from the broker."""

from itertools import islice
from typing import Any

from . import entry_names, wire
from .codec import BAD_DATA
from .context import Context
from .effects import Effects
from .errors import Reject, Retry, describe
from .host import Host
from .instance import Instance
from .timers import EXPIRY

_EFFECT_BYTES_MAX = 1 << 20
# A periodic timer can fall due any number of times between two records. Past this, the broker paces them.
_FIRED_MAX = 4096
_EXPIRED_ENTRIES_MAX = 1000

# Stands for a state that expiry has deleted.
_EXPIRED = object()


class Call:
    def __init__(self, instance: Instance, host: Host, batch: bytes) -> None:
        self._function = instance.function
        self._definition = instance.definition
        self._host = host
        self._keys, self._events = wire.read_batch(batch)
        self._effects = Effects(host, self._keys)
        self._cx: Context[Any] = Context(self._effects, instance.inputs, instance.outputs, instance.tables)
        # A slot's state is decoded once and encoded once, however many events have it. With it, the last that did.
        self._states: dict[int, tuple[Any, int]] = {}
        # The event to blame for a failure.
        self._number = 0
        # What failed the call, for a test's traceback.
        self.error: BaseException | None = None

    def run(self) -> bytes:
        """The effects, or a failure alone: the broker then discards the rest, so nothing needs undoing."""
        try:
            stop = [] if self._handle_events() else [wire.stop(self._number)]
            return b"".join([*self._effects.outputs, *self._state_effects(), *self._effects.timers.effects(), *stop])
        except (Exception, SystemExit) as error:  # noqa: BLE001 - whatever the function raises is its verdict
            self.error = error
            return wire.failure(self._number, wire.REJECT if isinstance(error, Reject) else wire.RETRY, describe(error))

    def _handle_events(self) -> bool:
        """Returns whether it handled them all. The first always is, since nothing has been set or emitted by then."""
        effects, timers = self._effects, self._effects.timers
        watermark, fired = wire.NO_WATERMARK, 0
        for number, event in enumerate(self._events):
            self._number = number
            while due := timers.next_before(event):
                if effects.size > _EFFECT_BYTES_MAX or fired == _FIRED_MAX:
                    return False
                slot, name, timestamp = due
                timers.cancel(slot, name)
                watermark, fired = max(watermark, timestamp), fired + 1
                timer = wire.Event(slot, event.partition, 1, timestamp, watermark, clock=wire.EVENT_TIME, name=name)
                self._handle(timer, wire.FIRED)
            if effects.size > _EFFECT_BYTES_MAX:
                return False
            if not (event.clock and timers.supersede(event)):
                self._handle(event, number)
            watermark = event.watermark
        return True

    def _handle(self, event: wire.Event, number: int) -> None:
        if event.clock == wire.EVENT_TIME and event.name == EXPIRY:
            return self._expire(event)
        self._host.enter(event.slot, event.timestamp, event.offset)
        self._cx._enter(event, number)
        if event.clock:
            state = self._state(event.slot)
            replaced = self._function.on_timer(state, self._cx)
        else:
            try:
                value = self._definition.decode_input(event.value)
            except BAD_DATA as error:
                raise Reject(f"the value is not the JSON that the function expects: {error}") from error
            state = self._state(event.slot)
            replaced = self._function.on_record(value, state, self._cx)
        self._states[event.slot] = state if replaced is None else replaced, self._number

    def _expire(self, timer: wire.Event) -> None:
        self._states[timer.slot] = _EXPIRED, self._number
        entries = list(islice(self._effects.scan(timer.slot, b"", entry_names.END), _EXPIRED_ENTRIES_MAX))
        for name, _ in entries:
            self._effects.put(timer.slot, name, None)
            if self._effects.size > _EFFECT_BYTES_MAX:
                break
        if entries:
            self._effects.timers.set(timer.slot, EXPIRY, timer.timestamp)

    def _state(self, slot: int) -> Any:
        definition = self._definition
        if live := self._states.get(slot):
            return definition.new_state() if live[0] is _EXPIRED else live[0]
        given = self._keys[slot]
        if given.state is None:
            return definition.new_state()
        if given.version == definition.version:
            return definition.state.decode(given.state)
        if definition.version_min <= given.version < definition.version:
            return self._function.migrate(given.version, definition.state.unpack(given.state))
        raise Retry(
            f"the key's state has version {given.version}, "
            f"but the function reads {definition.version_min} to {definition.version}"
        )

    def _state_effects(self) -> list[bytes]:
        definition, items = self._definition, []
        for slot, (state, last_event) in self._states.items():
            self._number = last_event
            data = None if state is _EXPIRED else definition.state.encode(state)
            if data == definition.default_state:
                data = None
            given = self._keys[slot]
            # A migrated value is written even if its bytes are the same, to record its new version.
            if data != given.state or (data is not None and given.version != definition.version):
                items.append(wire.state(slot, data))
        return items

import json
import random
from typing import Any
from unittest import TestCase

from cauce import Context, Function, Raw, wire
from cauce.fake_broker import FakeBroker, Keyed, read_items
from cauce.timers import EXPIRY, order

from .support import deploy, record, timer, values

EXAMPLE_KEY = "01 0d000000 01000000 6b ffffffff 00000000"
EXAMPLE_FIELDS = """00000000 02000000 01000000 7017000000000000 e803000000000000 00000000 00000000 0700000000000000
    01000000 35 00000000"""
EXAMPLE_EFFECTS = """01 1e000000 00000000 00000000 7017000000000000 01000000 6b 01000000 35 00000000
    02 09000000 00000000 01000000 05"""


class Echo(Function[int, int, int]):
    def on_record(self, value: int, state: int, cx: Context[int]) -> int:
        cx.emit(value)
        return value


class Buffers(TestCase):
    def test_the_documented_example_gives_the_documented_effects(self) -> None:
        _, process = deploy(Echo())
        batch = bytes.fromhex(f"{EXAMPLE_KEY} 02 35000000 {EXAMPLE_FIELDS}")
        self.assertEqual(process(batch), bytes.fromhex(EXAMPLE_EFFECTS))

    def test_unknown_items_and_fields_are_skipped(self) -> None:
        _, process = deploy(Echo())
        batch = bytes.fromhex(f"{EXAMPLE_KEY} 63 02000000 0102 02 37000000 {EXAMPLE_FIELDS} 0102")
        self.assertEqual(process(batch), bytes.fromhex(EXAMPLE_EFFECTS))

    def test_unchanged_state_is_not_written(self) -> None:
        broker, process = deploy()
        broker.run(process, [record(b"a", 0, ["add", 1])])
        self.assertEqual(process(broker.write_batch([record(b"a", 0, ["add", 0]), record(b"b", 0)])), b"")

    def test_a_failure_comes_alone_and_names_its_event(self) -> None:
        broker, process = deploy()
        batch = broker.write_batch([record(b"a", 0, ["add", 1], ["total"]), record(b"a", 0, ["reject"])])
        self.assertEqual(process(batch), wire.failure(1, wire.REJECT, "told to reject"))

    def test_state_that_cannot_be_stored_fails_the_last_event_of_its_key(self) -> None:
        broker, process = deploy()
        events = [record(b"a", 0, ["add", 2**64]), record(b"a", 0), record(b"b", 0)]
        [(kind, fields)] = read_items(process(broker.write_batch(events)))
        self.assertEqual((kind, *wire.FAILURE_FIELDS.unpack_from(fields)), (wire.FAILURE, 1, wire.RETRY))

    def test_it_stops_once_outputs_pass_a_mebibyte(self) -> None:
        class Loud(Function[Raw, None, Raw]):
            def on_record(self, value: Raw, state: None, cx: Context[Raw]) -> None:
                cx.emit(Raw(bytes(400_000)))

        broker, process = deploy(Loud())
        self.assertEqual(broker.run(process, [record(b"a", 0)] * 5), 3)
        self.assertEqual(len(broker.messages), 3)

    def test_puts_count_towards_a_stop(self) -> None:
        broker, process = deploy()
        self.assertEqual(broker.run(process, [record(b"a", 0, ["put", "m", [0, ""], "x" * 600_000])] * 5), 2)


class TimersWithinABatch(TestCase):
    def test_they_fire_by_time_key_and_name_and_never_after_the_last_event(self) -> None:
        broker, process = deploy()
        events = [
            record(b"a", 0, ["timer", "y", 5], ["timer", "x", 5], ["timer", "first", 4], ["timer", "later", 6]),
            record(b"", 0, ["timer", "empty", 5]),
            record(None, 0, ["timer", "absent", 5]),
            record(b"b", 5, ["timer", "last", 1]),
        ]
        broker.run(process, events)
        self.assertEqual([value["timer"] for value in values(broker)], ["first", "absent", "empty", "x", "y"])
        self.assertEqual(set(broker.timers), {(b"a", "later"), (b"b", "last")})

    def test_only_earlier_ones_fire_before_a_timer_of_the_broker(self) -> None:
        broker, process = deploy()
        broker.run(process, [record(b"a", 0, ["timer", "a", 5], ["timer", "c", 5]), timer(b"a", "b", 5, 9)])
        self.assertEqual(values(broker), [{"timer": "a"}, {"timer": "b"}])

    def test_a_timer_of_the_broker_is_skipped_once_it_has_been_changed(self) -> None:
        for step in (["cancel", "t"], ["timer", "t", 99], ["wall", "t", 1]):
            broker, process = deploy()
            broker.run(
                process, [record(b"a", 0, step), timer(b"a", "t", 5, 5), timer(b"a", "t", 5, 5, wire.WALL_CLOCK)]
            )
            self.assertEqual(values(broker), [])

    def test_a_fired_timer_has_its_own_context_and_no_event_number(self) -> None:
        broker, process = deploy()
        events = [record(b"a", 7, ["timer", '[["context"]]', 3]), record(b"b", 20)]
        kind, fields = read_items(process(broker.write_batch(events)))[0]
        self.assertEqual((kind, *wire.OUTPUT_FIELDS.unpack_from(fields)), (wire.OUTPUT, wire.FIRED, 0, 3))
        broker.run(process, events)
        self.assertEqual(
            values(broker)[1],
            {"now": 3, "watermark": 7, "late": False, "input": None, "partition": 0, "offset": None, "attempt": 1},
        )

    def test_a_fired_timer_fails_the_event_that_was_to_follow(self) -> None:
        broker, process = deploy()
        batch = broker.write_batch([record(b"a", 0, ["timer", '[["reject"]]', 3]), record(b"b", 1), record(b"b", 3)])
        self.assertEqual(process(batch), wire.failure(2, wire.REJECT, "told to reject"))

    def test_a_silent_periodic_timer_cannot_hold_a_call_for_ever(self) -> None:
        class Ticker(Function[Raw, None, None]):
            def on_record(self, value: Raw, state: None, cx: Context[None]) -> None:
                self.on_timer(state, cx)

            def on_timer(self, state: None, cx: Context[None]) -> None:
                cx.set_timer(cx.now_ms + 1)

        broker, process = deploy(Ticker())
        self.assertEqual(broker.run(process, [record(b"a", 0), record(b"a", 10**12)]), 1)
        self.assertEqual(list(broker.timers), [(b"a", "")])

    def test_expiry_deletes_a_thousand_entries_at_a_time_without_decoding(self) -> None:
        broker, process = deploy()
        broker.run(process, [record(b"a", 0, ["fill", "m", 1500])])
        broker.states[b"a"] = b"\xc1", 99
        for left, timers in [(500, 1), (0, 1), (0, 0)]:
            broker.run(process, [timer(b"a", EXPIRY, 5, 5)])
            self.assertEqual((len(broker.entries[b"a"]), len(broker.timers)), (left, timers))
        self.assertEqual((broker.states, broker.messages), ({}, []))

    def test_results_do_not_depend_on_where_batches_end(self) -> None:
        for seed in range(60):
            with self.subTest(seed=seed):
                records = random_records(random.Random(seed))
                alone = outcome(records, 1)
                self.assertEqual(outcome(records, 7), alone)
                self.assertEqual(outcome(records, 1000), alone)


def random_records(rng: random.Random) -> list[Keyed]:
    def step(now: int) -> list[Any]:
        at = now + rng.randint(-3, 12)
        name = rng.choice(["", "t", '[["add",1],["context"]]', '[["cancel","t"]]', '[["timer","t",30]]'])
        return rng.choice(
            [["timer", name, at]] * 3
            + [["cancel", name], ["expire", at], ["add", 1], ["total"], ["fill", "m", at % 5], ["count", "m"]]
        )

    times = sorted(rng.randrange(3, 60) for _ in range(50))
    return [record(rng.choice([None, b"", b"a"]), now, step(now), step(now)) for now in times]


def outcome(records: list[Keyed], batch_size: int) -> str:
    """Plays the broker, which places the timers that it knows among the records."""
    broker, process = deploy()
    watermark = wire.NO_WATERMARK
    while records:
        events = schedule(broker, records, watermark)[:batch_size]
        handled = events[: broker.run(process, events)]
        records = records[sum(not event.clock for _, event in handled) :]
        watermark = handled[-1][1].watermark
    entries = {key: entries for key, entries in broker.entries.items() if entries}
    stores = [sorted(map(repr, store.items())) for store in (broker.states, broker.timers, entries)]
    return json.dumps([repr(broker.messages), stores])


def schedule(broker: FakeBroker, records: list[Keyed], watermark: int) -> list[Keyed]:
    known = sorted((order(known.due, key, name), key) for (key, name), known in broker.timers.items())
    events = []
    for key, event in records:
        while known and known[0][0][0] <= event.watermark:
            (at, _, _, name), timer_key = known.pop(0)
            watermark = max(watermark, at)
            events.append(timer(timer_key, name, at, watermark))
        events.append((key, event))
        watermark = event.watermark
    return events

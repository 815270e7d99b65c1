import json
from datetime import UTC, datetime, timedelta
from typing import Any
from unittest import TestCase
from unittest.mock import patch

from cauce import Context, Function, Harness, Message, Raw, Reject, Retry
from cauce.fake_broker import FakeBroker
from conformance import Conformance, Tally

MS = timedelta(milliseconds=1)


class ThroughTheHarness(TestCase):
    def setUp(self) -> None:
        self.harness = Harness(Conformance, {"label": "x"}, inputs=["first", "second"], tables=["rates"])

    def take(self, *steps: list[Any]) -> list[Any]:
        self.harness.send("k", list(steps))
        return self.harness.take_output("k")

    def test_state_is_forgotten_at_its_default(self) -> None:
        self.take(["add", 5])
        self.assertEqual((self.harness.state("k"), self.harness.state("other")), (Tally(5), None))
        self.take(["add", -5])
        self.assertIsNone(self.harness.state("k"))

    def test_an_expiry_can_be_cancelled(self) -> None:
        class Count(Function[bool, int, int]):
            def on_record(self, keep: bool, count: int, cx: Context[int]) -> int:
                if keep:
                    cx.cancel_expiry()
                else:
                    cx.expire_at(cx.now + MS)
                return count + 1

        harness = Harness(Count)
        for key, keep in [("gone", False), ("kept", False), ("kept", True)]:
            harness.send(key, keep)
        harness.advance(MS)
        self.assertEqual((harness.state("gone"), harness.state("kept")), (None, 2))

    def test_a_failed_record_leaves_nothing(self) -> None:
        with self.assertRaises(Reject):
            self.take(["add", 1], ["total"], ["fill", "m", 1], ["timer", "t", 0], ["reject"])
        self.assertEqual(self.take(["total"], ["count", "m"]), [0, 0])

    def test_input_that_does_not_decode_is_rejected(self) -> None:
        for data in (None, b"", b"{", b"5", b"[" * 100_000):
            self.assertRaisesRegex(Reject, "not the JSON", self.harness.send, "k", Raw(data))

    def test_an_exception_is_a_retry_that_names_its_line(self) -> None:
        with self.assertRaisesRegex(Retry, r"^RuntimeError: told to crash \(at conformance.py:\d+") as raised:
            self.take(["crash"])
        self.assertIsInstance(raised.exception.__cause__, RuntimeError)

    def test_old_state_is_migrated_and_other_state_is_never_reset(self) -> None:
        self.harness.set_state("k", 7, version=1)
        self.take()
        self.assertEqual(self.harness.state("k"), Tally(7))
        for stored, version in [(7, 2), ({"sum": 7}, 2), (7, 0), ({"total": 7}, 3)]:
            self.harness.set_state("k", stored, version=version)
            self.assertRaises(Retry, self.take)

    def test_the_context_describes_the_record(self) -> None:
        self.harness.advance(10 * MS)
        self.harness.send("k", [["context"], ["label"]], input="second", timestamp=4, attempt=2)
        context = {
            "now": 4,
            "watermark": 10,
            "late": True,
            "input": "second",
            "partition": 0,
            "offset": 0,
            "attempt": 2,
        }
        self.assertEqual(self.harness.take_output("k"), [context, "x"])

    def test_records_go_where_they_are_sent(self) -> None:
        headers = [("a", b"1"), ("a", None), ("b", b"")]
        self.harness.send("k", [["side", 1], ["send", None, 9], ["log", "hello"]], headers=headers)
        expected = [Message("side", b"k", b"1", 0, []), Message("output", None, None, 9, headers)]
        self.assertEqual((self.harness.take_messages(), self.harness.logs), (expected, ["hello"]))

    def test_what_the_broker_would_refuse_is_rejected(self) -> None:
        for step in (["send", "k", -1], ["timer", "x" * 256, 1], ["cancel", "cauce.expiry"], ["look-up", "none", "k"]):
            self.assertRaises(Reject, self.take, step)

    def test_timers_fire_as_the_clock_passes_them(self) -> None:
        self.take(["timer", "a", 9], ["timer", "a", 3], ["wall", "b", 2], ["timer", "c", 1], ["cancel", "c"])
        self.harness.advance(1 * MS)
        self.assertEqual(self.harness.take_output("k"), [])
        self.harness.advance(20 * MS)
        fired = [(message.timestamp, json.loads(message.value or b"")) for message in self.harness.take_messages()]
        self.assertEqual(fired, [(2, {"timer": "b"}), (3, {"timer": "a"})])

    def test_state_and_maps_expire(self) -> None:
        self.take(["add", 1], ["fill", "m", 2500], ["expire", 5])
        self.harness.advance(5 * MS)
        self.assertEqual(self.take(["total"], ["count", "m"]), [0, 0])

    def test_maps_are_ordered_and_apart(self) -> None:
        self.take(*(["put", name, [n, "x"], n] for name in ("m", "m\0", "") for n in (3, -1, 2, 1)))
        taken = self.take(
            ["remove", "m", [1, "x"]], ["get", "m", [1, "x"]], ["range", "m", [-1, "x"], [3, "x"]], ["count", "m"]
        )
        self.assertEqual(taken, [None, [[[-1, "x"], -1], [[2, "x"], 2]], 3])

    def test_a_short_page_is_not_the_last(self) -> None:
        scan = FakeBroker.scan
        with patch.object(FakeBroker, "scan", lambda *arguments: scan(*arguments)[:3]):
            self.assertEqual(self.take(["fill", "m", 50], ["count", "m"]), [50])

    def test_a_table_gives_its_value_or_none(self) -> None:
        self.harness.set_in_table("rates", "EUR", {"usd": 1.1})
        self.assertEqual(self.take(["look-up", "rates", "EUR"], ["look-up", "rates", "GBP"]), [{"usd": 1.1}, None])


class OtherFunctions(TestCase):
    def test_a_timer_may_not_set_itself_for_no_later_a_time(self) -> None:
        class Stuck(Function[None, None, None]):
            def on_record(self, value: None, state: None, cx: Context[None]) -> None:
                cx.set_timer(cx.now)

            def on_timer(self, state: None, cx: Context[None]) -> None:
                cx.set_timer(cx.now)

        self.assertRaisesRegex(Reject, "for ever", Harness(Stuck).send, "k", None)

    def test_a_map_has_typed_keys_and_ranges_by_their_first_parts(self) -> None:
        class Recent(Function[str, None, list[str]]):
            def on_record(self, name: str, state: None, cx: Context[list[str]]) -> None:
                seen = cx.map("seen", tuple[datetime, str], float)
                seen.put((cx.now, name), 1.0)
                cx.emit([f"{at:%M} {name}" for (at, name), _ in seen.range(start=cx.now - timedelta(minutes=1))])

        harness = Harness(Recent, start=datetime(2030, 1, 1, tzinfo=UTC))
        for name in "abc":
            harness.send(None, name)
            harness.advance(timedelta(minutes=1))
        self.assertEqual(harness.take_output(None)[-1], ["01 b", "02 c"])

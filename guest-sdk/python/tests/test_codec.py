from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from enum import Enum
from typing import Any, Literal
from unittest import TestCase

from cauce import TOMBSTONE, DeploymentError, Raw, Reject, Retry, entry_names
from cauce.codec import BAD_DATA, Stored, decoder, encode


class Kind(Enum):
    CARD = "card"


@dataclass
class Item:
    cents: int
    note: str | None


@dataclass
class Order:
    item: Item
    kind: Kind = Kind.CARD
    parts: list["Order"] = field(default_factory=list)


class Json(TestCase):
    def test_a_value_is_read_as_its_type(self) -> None:
        noon = datetime(1970, 1, 1, 12, tzinfo=UTC)
        cases: list[tuple[Any, bytes | None, Any]] = [
            (Item, b'{"cents": 5, "extra": 1}', Item(5, None)),
            (
                Order,
                b'{"item":{"cents":1},"parts":[{"item":{"cents":2}}]}',
                Order(Item(1, None), parts=[Order(Item(2, None))]),
            ),
            (Item | None, None, None),
            (Item | None, b"null", None),
            (dict[int, float], b'{"1": 2}', {1: 2.0}),
            (tuple[int | str, Literal["a"]], b'["x", "a"]', ("x", "a")),
            (list[datetime], b'[43200000, "1970-01-01T13:00+01:00"]', [noon, noon]),
            (Raw, None, Raw(None)),
            (Raw, b"", Raw(b"")),
            (Raw, b"null", Raw(b"null")),
        ]
        for hint, data, value in cases:
            self.assertEqual(repr(decoder(hint)(data)), repr(value))

    def test_a_value_that_does_not_fit_says_where(self) -> None:
        cases: list[tuple[Any, bytes | None, str]] = [
            (Order, b'{"item": {"cents": "5"}}', "item.cents: expected an integer, found '5'"),
            (Order, b'{"item": {}}', "item.cents: it is missing"),
            (Order, b'{"item": {"cents": 1}, "kind": "cash"}', "kind: expected 'card'"),
            (Item, None, "found None"),
            (int, b"true", "expected an integer"),
            (list[str], b'"abc"', "expected a list"),
            (tuple[int, int], b"[1]", "a list of 2"),
            (datetime, b'"2020-01-01T00:00"', "with its zone"),
            (float, b"NaN", "NaN"),
            (Any, b"", "Expecting value"),
            (Any, b'"\xff"', "utf-8"),
        ]
        for hint, data, message in cases:
            with self.assertRaisesRegex(BAD_DATA, message):
                decoder(hint)(data)

    def test_only_real_nesting_counts_towards_the_limit(self) -> None:
        shallow: list[Any] = [[[]] * 500, ["\\", '"' + "[" * 500]]
        for value in shallow:
            self.assertEqual(decoder(Any)(encode(value)), value)
        decoder(Any)(b"[" * 128 + b"]" * 128)
        self.assertRaisesRegex(ValueError, "nested", decoder(Any), b"[" * 129 + b"]" * 129)

    def test_outputs_are_compact_json_unless_raw(self) -> None:
        value = [Order(Item(1, "é")), datetime.fromtimestamp(2, UTC), timedelta(seconds=1), {2, 1}]
        expected = '[{"item":{"cents":1,"note":"é"},"kind":"card","parts":[]},2000,1000,[1,2]]'
        self.assertEqual(encode(value), expected.encode())
        self.assertEqual([encode(None), encode(TOMBSTONE), encode(Raw(b""))], [b"null", None, b""])
        for wrong in (float("inf"), b"bytes", object(), "\ud800"):
            self.assertRaises(Reject, encode, wrong)


class MessagePack(TestCase):
    def test_fields_are_stored_by_name(self) -> None:
        self.assertEqual(Stored(Item, "it").encode(Item(5, None)), b"\x82\xa5cents\x05\xa4note\xc0")

    def test_a_value_comes_back_as_it_was(self) -> None:
        cases: list[tuple[Any, Any]] = [
            (Order, Order(Item(1, "x"), parts=[Order(Item(2, None))])),
            (dict[int, set[bytes]], {-1: {b"", b"\0"}}),
            (deque[tuple[datetime, timedelta]], deque([(datetime.fromtimestamp(1.5, UTC), timedelta(days=1))])),
        ]
        for hint, value in cases:
            stored = Stored(hint, "it")
            self.assertEqual(stored.decode(stored.encode(value)), value)

    def test_what_would_not_come_back_is_not_stored(self) -> None:
        cases: list[tuple[Any, Any]] = [(list[int], [1.5]), (int, 2**64), (Any, {(1, 2): 3}), (Any, [(1,)]), (Item, {})]
        for hint, value in cases:
            self.assertRaisesRegex(Retry, "cannot be stored", Stored(hint, "it").encode, value)
        self.assertEqual(Stored(int, "it").encode(1), b"\x01", "a failure must leave nothing in the packer")

    def test_damaged_or_renamed_data_is_an_error(self) -> None:
        for data in (b"", b"\xc1", b"\x92\x01", b"\x01\x01", b"\xa1x", b"\x82\xa5cents\x05\xa3old\x01"):
            self.assertRaises(Retry, Stored(Item, "it").decode, data)

    def test_a_type_without_an_encoding_is_refused(self) -> None:
        for hint in (complex, dict[tuple[int, int], int]):
            self.assertRaises(DeploymentError, Stored, hint, "it")
        self.assertRaisesRegex(DeploymentError, "use Raw", decoder, bytes)


class EntryNames(TestCase):
    def test_parts_have_the_documented_bytes(self) -> None:
        name = entry_names.encode([b"\0", "m", -1, 2])
        self.assertEqual(name, bytes.fromhex("01 00ff 00  02 6d 00  03 ffffffffffffffff  04 0000000000000002"))

    def test_names_sort_as_their_parts_and_decode_to_them(self) -> None:
        parts: list[bytes | str | int] = [
            b"",
            b"\0",
            b"\0\xff",
            b"\xff",
            "",
            "a",
            "a\0",
            "é",
            -(2**63),
            -1,
            0,
            2**64 - 1,
        ]
        keys = [[first, second] for first in parts for second in parts]
        names = [entry_names.encode(key) for key in keys]
        self.assertEqual(names, sorted(names))
        self.assertEqual([entry_names.decode(name) for name in names], keys)

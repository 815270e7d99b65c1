"""Made-up payments, and what each rule must make of them."""

import json
import random
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from hashlib import shake_128
from pathlib import Path
from typing import NamedTuple

from cluster import Failure

from .driver import Record, parse_records, write_records

VALUE_BYTES = 200
CARDS = 100_000
# This share of the payments is made with a few stolen cards, which keep the velocity rule alerting.
STOLEN_SHARE, STOLEN_CARDS = 0.05, 100
MINUTE, DAY = 60_000, 86_400_000


class Payment(NamedTuple):
    id: int
    timestamp: int
    card: bytes
    cents: int


# Takes a card's payments within the window, of which the last is new. Returns the output, if there is one.
Answer = Callable[[deque[Payment]], dict[str, float] | None]


class Rule(NamedTuple):
    name: str
    window_ms: int
    answer: Answer


def alert(recent: deque[Payment]) -> dict[str, float] | None:
    return {"payments": len(recent), "cents": sum(payment.cents for payment in recent)} if len(recent) > 3 else None


def features(recent: deque[Payment]) -> dict[str, float]:
    output: dict[str, float] = {"TRANSACTION_ID": recent[-1].id}
    for days in (1, 7, 30):
        count, total, start = 0, 0.0, recent[-1].timestamp - days * DAY
        # Not `sum`, which in later Pythons rounds better than the functions do.
        for payment in recent:
            if payment.timestamp > start:
                count, total = count + 1, total + payment.cents / 100
        output[f"CUSTOMER_ID_NB_TX_{days}DAY_WINDOW"] = count
        output[f"CUSTOMER_ID_AVG_AMOUNT_{days}DAY_WINDOW"] = total / count
    return output


VELOCITY = Rule("velocity", MINUTE, alert)
FEATURES = Rule("customer-features", 30 * DAY, features)


def cards_at_random(count: int, stolen_share: float = 0) -> Iterator[int]:
    draw = random.Random(count).random
    return (int(draw() * (STOLEN_CARDS if draw() < stolen_share else CARDS)) for _ in range(count))


def encode(payment: Payment) -> Record:
    fields = (
        f'{{"TRANSACTION_ID":{payment.id},"card":"{payment.card.decode()}","cents":{payment.cents},'
        f'"TX_AMOUNT":{payment.cents / 100},"currency":"EUR","merchant":"shop-{payment.cents % 997}",'
        f'"country":"ES","channel":"online","reference":"'
    )
    # Random, so that compression gains no more than it would on real payments.
    reference = shake_128(fields.encode()).hexdigest(VALUE_BYTES // 2)
    return Record(0, payment.timestamp, payment.card, (fields + reference)[: VALUE_BYTES - 2].encode() + b'"}')


def fingerprint(timestamp: int, key: bytes, output: dict[str, float]) -> int:
    return hash((timestamp, key, frozenset(output.items())))


@dataclass(frozen=True)
class Workload:
    """Payments in a file. Their times start at 0, and are `step_ms` apart, so an output's time names its payment."""

    rule: Rule
    path: Path
    payments: int
    step_ms: int
    outputs: int
    digest: int

    @staticmethod
    def make(path: Path, rule: Rule, cards: Iterable[int], step_ms: int) -> "Workload":
        draw = random.Random(0).random
        payments = [
            Payment(number, number * step_ms, b"card-%07d" % card, 1 + int(draw() * 50_000))
            for number, card in enumerate(cards)
        ]
        write_records(path, map(encode, payments))
        windows: defaultdict[bytes, deque[Payment]] = defaultdict(deque)
        outputs = digest = 0
        for payment in payments:
            recent = windows[payment.card]
            recent.append(payment)
            while recent[0].timestamp <= payment.timestamp - rule.window_ms:
                recent.popleft()
            if output := rule.answer(recent):
                outputs, digest = outputs + 1, digest + fingerprint(payment.timestamp, payment.card, output)
        return Workload(rule, path, len(payments), step_ms, outputs, digest)

    def span_ms(self) -> int:
        """After this long the same payments give the same outputs again. It allows for time that passes while idle."""
        return self.payments * self.step_ms + self.rule.window_ms + 60 * MINUTE

    def check(self, data: bytes) -> None:
        outputs = digest = 0
        for _, timestamp, key, value in parse_records(data):
            outputs, digest = outputs + 1, digest + fingerprint(timestamp, key, json.loads(value))
        if outputs != self.outputs:
            raise Failure(f"{self.rule.name} made {outputs:,} outputs, and should have made {self.outputs:,}")
        if digest != self.digest:
            raise Failure(f"{self.rule.name} made the right number of outputs, but some are wrong")

"""Alerts when a card makes too many payments within a window. The record's key is the card."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from cauce import Context, Function, export


@dataclass
class Payment:
    cents: int = 0

    def __post_init__(self) -> None:
        if self.cents < 0:
            raise ValueError("cents cannot be negative")  # Rejects the record.


@dataclass
class Alert:
    payments: int
    cents: int


# The time and the cents of each of a card's payments within the window.
Recent = list[tuple[datetime, int]]


@export
class Velocity(Function[Payment, Recent, Alert]):
    # Filled from the deployment's settings: --set payments_max=5 --set window=90s
    payments_max: int = 3
    window: timedelta = timedelta(seconds=60)

    def on_record(self, payment: Payment, recent: Recent, cx: Context[Alert]) -> None:
        since = cx.now - self.window
        recent[:] = [(at, cents) for at, cents in recent if at > since]
        recent.append((cx.now, payment.cents))
        if len(recent) > self.payments_max:
            cx.emit(Alert(payments=len(recent), cents=sum(cents for _, cents in recent)))
        # Records may come out of order, so this one need not be the latest.
        cx.expire_at(max(at for at, _ in recent) + self.window)

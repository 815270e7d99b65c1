"""Tests of {{name}}, which need no broker.

pip install pytest -r cauce-sdk/python/requirements.txt
pytest
"""

from datetime import timedelta

from cauce import Harness
from function import Alert, Payment, Velocity


def test_a_burst_alerts_and_a_quiet_card_is_forgotten() -> None:
    window = timedelta(seconds=60)
    rule = Harness(Velocity(payments_max=2, window=window))
    for card in ["ann", "bob", "ann", "ann"]:
        rule.send(card, Payment(cents=500))
    assert rule.take_output("ann") == [Alert(payments=3, cents=1500)]
    assert rule.take_output("bob") == []

    rule.advance(window)
    assert rule.state("ann") is None

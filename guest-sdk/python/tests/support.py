"""Batches of several events, which a `Harness` never makes."""

import json
from collections.abc import Callable
from typing import Any

from cauce import wire
from cauce.call import Call
from cauce.definition import Definition
from cauce.fake_broker import FakeBroker, Keyed
from cauce.function import AnyFunction
from cauce.instance import Instance
from conformance import Conformance


def deploy(function: AnyFunction | None = None) -> tuple[FakeBroker, Callable[[bytes], bytes]]:
    function = function or Conformance()
    instance = Instance(Definition(type(function)), function, ["in"], ["out", "side"], [])
    broker = FakeBroker(["out", "side"], 0, function.state_version)
    return broker, lambda batch: Call(instance, broker, batch).run()


def record(key: bytes | None, watermark: int, *steps: Any) -> Keyed:
    return key, wire.Event(0, 0, 1, max(watermark, 0), watermark, value=json.dumps(steps).encode())


def timer(key: bytes | None, name: str, timestamp: int, watermark: int, clock: int = wire.EVENT_TIME) -> Keyed:
    return key, wire.Event(0, 0, 1, timestamp, watermark, clock=clock, name=name)


def values(broker: FakeBroker) -> list[Any]:
    return [json.loads(message.value or b"null") for message in broker.messages]

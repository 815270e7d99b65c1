"""The function that the conformance suite expects of every SDK."""

import json
import os
import random
import socket
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from cauce import TOMBSTONE, Context, Function, OrderedMap, Reject, Retry, export

Steps = list[list[Any]]


@dataclass
class Tally:
    total: int = 0


@export
class Conformance(Function[Steps, Tally, Any]):
    label: str = "none"

    state_version = 2
    state_version_min = 1
    needs_outputs = ("side",)

    def on_record(self, steps: Steps, tally: Tally, cx: Context[Any]) -> None:
        for step in steps:
            self.take(step, tally, cx)

    def on_timer(self, tally: Tally, cx: Context[Any]) -> None:
        cx.emit({"timer": cx.timer})
        if cx.timer and cx.timer.startswith("["):
            self.on_record(json.loads(cx.timer), tally, cx)

    def migrate(self, version: int, stored: Any) -> Tally:
        if type(stored) is not int:
            raise Retry(f"state of version {version} is an integer, not {stored!r}")
        return Tally(total=stored)

    def take(self, step: list[Any], tally: Tally, cx: Context[Any]) -> None:
        match step:
            case ["add", amount]:
                tally.total += amount
            case ["total"]:
                cx.emit(tally.total)
            case ["label"]:
                cx.emit(self.label)
            case ["context"]:
                cx.emit(
                    {
                        "now": cx.now_ms,
                        "watermark": cx.watermark_ms,
                        "late": cx.is_late,
                        "input": cx.input,
                        "partition": cx.partition,
                        "offset": cx.offset,
                        "attempt": cx.attempt,
                    }
                )
            case ["side", value]:
                cx.emit_to("side", value)
            case ["send", key, timestamp]:
                cx.send(TOMBSTONE, key=key, timestamp=timestamp, headers=cx.headers)
            case ["timer", name, timestamp]:
                cx.set_timer(timestamp, name)
            case ["wall", name, millis]:
                cx.set_wall_timer(timedelta(milliseconds=millis), name)
            case ["again", delay, until]:
                if cx.now_ms < until:
                    cx.set_timer(cx.now_ms + delay, cx.timer or "")
            case ["cancel", name]:
                cx.cancel_timer(name)
            case ["expire", timestamp]:
                cx.expire_at(timestamp)
            case ["put", name, [number, text], value]:
                entries(cx, name).put((number, text), value)
            case ["remove", name, [number, text]]:
                entries(cx, name).remove((number, text))
            case ["get", name, [number, text]]:
                cx.emit(entries(cx, name).get((number, text)))
            case ["range", name, start, end]:
                cx.emit(list(entries(cx, name).range(tuple(start), tuple(end))))
            case ["fill", name, count]:
                filled = entries(cx, name)
                for number in range(count):
                    filled.put((number, ""), number)
            case ["count", name]:
                cx.emit(sum(1 for _ in entries(cx, name).range()))
            case ["look-up", table, key]:
                cx.emit(cx.look_up(table, key))
            case ["log", text]:
                cx.log(text)
            case ["reject"]:
                raise Reject("told to reject")
            case ["retry", attempts]:
                if cx.attempt <= attempts:
                    raise Retry("told to retry")
            case ["crash"]:
                raise RuntimeError("told to crash")
            case ["print", text]:
                print(text)
            case ["warn", text]:
                print(text, file=sys.stderr)
            case ["clock"]:
                cx.emit([time.time_ns() // 1_000_000, round(datetime.now(UTC).timestamp() * 1000)])
            case ["random"]:
                cx.emit(random.random())
                cx.emit(os.urandom(16).hex())
            case ["open", path]:
                cx.emit(outcome(lambda: open(path, "rb")))  # noqa: SIM115 - outcome closes it
            case ["socket"]:
                cx.emit(outcome(socket.socket))
            case ["sleep", millis]:
                time.sleep(millis / 1000)
            case _:
                raise Reject(f"there is no step {step}")


def entries(cx: Context[Any], name: str) -> OrderedMap[tuple[int, str], Any]:
    return cx.map(name, tuple[int, str])


def outcome(acquire: Callable[[], AbstractContextManager[object]]) -> str:
    try:
        with acquire():
            return "allowed"
    except OSError:
        return "refused"

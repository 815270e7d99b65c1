"""The processes that a comparison starts, and what Linux knows of them."""

import json
import os
import select
import socket
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from cluster import TARGET, Failure, cpu_seconds

PROGRAMS = TARGET / "bench/programs"
ANSWER_SECONDS_MAX = 900


class Process:
    """Runs until the stack unwinds, and then shows the end of its log if something has failed."""

    def __init__(self, stack: ExitStack, log: Path, *args: object) -> None:
        self.log = log
        with log.open("ab") as errors:
            pipe = subprocess.PIPE
            self.child = subprocess.Popen(list(map(str, args)), bufsize=0, stdin=pipe, stdout=pipe, stderr=errors)
        stack.push(self.finish)

    def finish(self, failure: type[BaseException] | None, *_: object) -> None:
        self.kill()
        if failure and issubclass(failure, Exception):
            print(f"{self.log.name}:", *self.log.read_text().splitlines()[-15:], sep="\n  ", file=sys.stderr)

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()

    def ask(self, *words: object) -> Any:
        assert self.child.stdin
        # If it has ended, there will be no answer.
        with suppress(BrokenPipeError):
            self.child.stdin.write("\t".join(map(str, words)).encode() + b"\n")
        return self.hear()

    def hear(self) -> Any:
        assert self.child.stdout
        if not select.select([self.child.stdout], [], [], ANSWER_SECONDS_MAX)[0]:
            raise Failure(f"{self.log.stem} did not answer in {ANSWER_SECONDS_MAX} s")
        if not (line := self.child.stdout.readline()):
            raise Failure(f"{self.log.stem} has ended")
        return json.loads(line)


def output_of(*args: object) -> str:
    done = subprocess.run(list(map(str, args)), stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise Failure(f"{args[0]}: {done.stdout}{done.stderr}")
    return done.stdout


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def memory_bytes(pids: Iterable[int]) -> int:
    """Pages that the processes share, such as their code, are counted once."""
    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return sum(int(rollup.partition("\nPss:")[2].split()[0]) << 10 for rollup in rollups)


def cpu_seconds_of_survivors(pids: Iterable[int]) -> float:
    seconds = 0.0
    for pid in pids:
        with suppress(FileNotFoundError, ProcessLookupError):
            seconds += cpu_seconds(pid)
    return seconds


def thread_seconds(pids: Iterable[int]) -> dict[tuple[str, str], float]:
    """The processor time of each living thread, by its id and name."""
    seconds = {}
    for thread in (thread for pid in pids for thread in Path(f"/proc/{pid}/task").glob("*")):
        # A thread may end meanwhile.
        with suppress(OSError):
            name, _, fields = (thread / "stat").read_text().partition("(")[2].rpartition(")")
            seconds[thread.name, name] = sum(map(int, fields.split()[11:13])) / os.sysconf("SC_CLK_TCK")
    return seconds


def thread_seconds_since(before: dict[tuple[str, str], float], pids: Iterable[int]) -> defaultdict[str, float]:
    """By the threads' names, up to any colon."""
    used = defaultdict[str, float](float)
    for thread, seconds in thread_seconds(pids).items():
        used[thread[1].partition(":")[0]] += seconds - before.get(thread, 0)
    return used


def compiler_seconds(pids: Iterable[int]) -> float:
    """The processor time that the JVMs among them have spent compiling."""
    return sum(seconds for (_, name), seconds in thread_seconds(pids).items() if "CompilerThre" in name)

#!/usr/bin/env python3
"""Checks an SDK's conformance function against the cases beside this file, and exits with 1 if any fails.

$CAUCE names the binary, or else `cauce` is looked for on the path. README.md describes the function and the cases.
"""

import argparse
import difflib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
CAUCE = os.environ.get("CAUCE", "cauce")

# Enough to compile a large module on a busy machine, and far less than the hour that a case sleeps.
RUN_SECONDS_MAX = 900
DIFF_LINES_MAX = 40
LINE_WIDTH_MAX = 300

ORDERED = ("main", "side", "log")
UNORDERED = ("state", "timer", "entry", "dead", "refused")
# Their last field is a regular expression.
MESSAGES = ("dead", "refused")

# The fields of one line.
Row = list[Any]
# By the word that begins their lines.
Rows = defaultdict[str, list[Row]]


@dataclass(frozen=True)
class Word:
    """A field that is not JSON."""

    text: str


TOMBSTONE = Word("tombstone")
UNIQUE = Word("unique")


@dataclass(frozen=True)
class Sdk:
    # Bytes that only its modules have.
    marker: bytes
    source: str
    features: tuple[str, ...] = ()

    def crash_site(self) -> str:
        path = HERE / self.source
        before, _, _ = path.read_text(encoding="utf-8").partition("told to crash")
        return re.escape(f"{path.name}:{len(before.splitlines())}") + r"\b"


SDKS = (
    Sdk(b"componentize_py", "python/conformance.py", ("wasi", "python")),
    Sdk(b"StarlingMonkey", "js/conformance.ts", ("wasi",)),
    Sdk(b"conformance/rust/src/lib.rs", "rust/src/lib.rs"),
)
ANY_CRASH_SITE = r"\w\.\w+:\d+"


class SuiteError(Exception):
    """The suite itself cannot run."""


@dataclass
class Case:
    needs: set[str] = field(default_factory=set)
    runs: list[list[str]] = field(default_factory=list)
    # By the option and name that `function test` is given them under.
    files: dict[tuple[str, str], list[dict[str, Any]]] = field(default_factory=dict)
    expected: Rows = field(default_factory=lambda: defaultdict(list))

    def add(self, line: str) -> None:
        word, _, rest = line.partition(" ")
        if word == "for":
            bounds, _, rest = rest.partition(" ")
            first, last = map(int, bounds.split(".."))
            for number in range(first, last + 1):
                for repeated in rest.split(" ; "):
                    self.add(repeated.replace("$n", str(number)))
        elif word == "needs":
            self.needs.update(rest.split())
        elif word == "run":
            self.runs.append(shlex.split(rest))
        elif word.startswith(">"):
            self.files.setdefault(("--records", word[1:] or "input"), []).append(record(*fields(rest)))
        elif word == "table":
            name, key, value = fields(rest)
            self.files.setdefault(("--table", name), []).append(record(key, 0, value))
        elif word in ORDERED + UNORDERED:
            self.expected[word].append(list(fields(rest)))
        else:
            raise ValueError(f"no line begins with {word}")


def read_case(path: Path, variables: dict[str, str]) -> Case:
    case = Case()
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        if not line.strip() or line.startswith("#"):
            continue
        line = re.sub(r"<(\w)\*(\d+)>", lambda match: match[1] * int(match[2]), line)
        for name, text in variables.items():
            line = line.replace(name, json.dumps(text)[1:-1])
        try:
            case.add(line)
        except (TypeError, ValueError) as error:
            raise SuiteError(f"{path}:{number}: {error}") from None
    if not case.runs:
        raise SuiteError(f"{path} has no run")
    return case


def fields(text: str) -> Iterator[Any]:
    while text := text.lstrip():
        if word := next((word for word in (TOMBSTONE, UNIQUE) if text.startswith(word.text)), None):
            value, end = word, len(word.text)
        else:
            value, end = json.JSONDecoder().raw_decode(text)
        yield value
        text = text[end:]


def record(key: Any, timestamp: int, value: Any, headers: Any = ()) -> dict[str, Any]:
    if value == TOMBSTONE:
        value = None
    elif isinstance(value, dict) and value.keys() == {"raw"}:
        value = value["raw"]
    else:
        value = json.dumps(value, ensure_ascii=False)
    return {"key": key, "timestamp": timestamp, "value": value, "headers": headers}


def value_of(stored: Any) -> Any:
    """The reverse of what `record` does to a value."""
    if stored is None:
        return TOMBSTONE
    try:
        return json.loads(stored)
    except (TypeError, ValueError):
        return {"raw": stored}


def rows_of(printed: dict[str, Any]) -> Iterator[tuple[str, Row]]:
    match printed:
        case {"output": output, "key": key, "timestamp": timestamp, "value": value, "headers": headers}:
            yield output, [key, timestamp, value_of(value), *([headers] if headers else [])]
        case {"log": line}:
            yield "log", [line]
        case {"state": {"key": key, "value": value, "version": version, "timers": timers, "entries": entries}}:
            if version is not None:
                yield "state", [key, value, version]
            yield from (("timer", [key, timer["name"], timer["clock"], timer["due"]]) for timer in timers)
            yield from (("entry", [key, entry["map"], entry["key"], entry["value"]]) for entry in entries)
        case {"dead_letter": {"record": original, "timer": timer, "attempts": attempts, "error": error}}:
            yield "dead", [original["key"], original["timestamp"], timer and timer["name"], attempts, error]
        case _:
            yield "unexpected", [printed]


def run(module: Path, case: Case, options: list[str]) -> Rows:
    command = [CAUCE, "function", "test", str(module), "--json", "--state", "--max-record-time", "60s", *options]
    if "--output" not in options:
        command += ["--output", "main", "--output", "side"]
    with tempfile.TemporaryDirectory(prefix="cauce-conformance-") as scratch:
        for (option, name), records in case.files.items():
            path = Path(scratch, f"{option[2:]}-{name}.jsonl")
            path.write_text("".join(json.dumps(each) + "\n" for each in records), encoding="utf-8")
            command += [option, f"{name}={path}"]
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=RUN_SECONDS_MAX, check=False
            )
        except subprocess.TimeoutExpired:
            return defaultdict(list, unexpected=[[f"it did not end in {RUN_SECONDS_MAX} s"]])

    actual: Rows = defaultdict(list)
    for line in done.stdout.splitlines():
        for word, row in rows_of(json.loads(line)):
            actual[word].append(row)
    said = done.stderr.decode(errors="replace").strip()
    if done.returncode == 1 and "refused its deployment" in said:
        actual["refused"].append([said])
    elif done.returncode != (1 if "dead" in actual else 0):
        actual["unexpected"].append([f"exit status {done.returncode}: {said}"])
    return actual


def show(word: str, row: Row) -> str:
    """Rows are compared in this form, in which `true` differs from `1`."""
    texts = (each.text if isinstance(each, Word) else json.dumps(each, sort_keys=True) for each in row)
    return " ".join([word, *texts])


def generalise(word: str, expected: list[Row], actual: list[Row]) -> Iterator[Row]:
    """The actual rows, in which a last field that fits the pattern expected of it has become that pattern."""
    lasts = [show(word, row[-1:]) for row in actual]
    for (*_, pattern), (*first, last), text in zip(expected, actual, lasts):
        fits = re.search(pattern, last) if word in MESSAGES else pattern == UNIQUE and lasts.count(text) == 1
        yield [*first, pattern if fits else last]
    yield from actual[len(expected) :]


def differences(expected: Rows, actual: Rows) -> list[str]:
    found = []
    for word in sorted({*expected, *actual}):
        wanted, got = expected[word], actual[word]
        if word in UNORDERED:
            wanted, got = (sorted(rows, key=lambda row: show("", row)) for rows in (wanted, got))
        before, after = ([show(word, row) for row in rows] for rows in (wanted, generalise(word, wanted, got)))
        found += list(difflib.unified_diff(before, after, n=2, lineterm=""))[2:]
    return found


def check(module: Path, name: str, case: Case) -> int:
    """Returns how many of its runs failed."""
    failed, expected = 0, case.expected
    for options in case.runs:
        actual = run(module, case, options)
        if found := differences(expected, actual):
            failed += 1
            print(f"FAILED {name} {shlex.join(options)}\n  - expected\n  + actual")
            for line in found[:DIFF_LINES_MAX]:
                print(f"  {line[:LINE_WIDTH_MAX]}{'…' * (len(line) > LINE_WIDTH_MAX)}")
            if len(found) > DIFF_LINES_MAX:
                print(f"  and {len(found) - DIFF_LINES_MAX} more lines")
        else:
            # A value that could be anything in this run must be the same in the next.
            expected = expected | {word: actual[word] for word in ORDERED}
    return failed


def main() -> int:
    paths = {path.stem: path for path in sorted(HERE.glob("cases/*.txt"))}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("module", metavar="MODULE", type=Path, help="the compiled conformance function")
    parser.add_argument("names", nargs="*", metavar="CASE", help=f"{', '.join(paths)} (default: all)")
    parser.add_argument("--wasi", action="store_true", help="its language has printing, a clock and randomness")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in paths]:
        parser.error(f"no case is named {unknown[0]}: choose from {', '.join(paths)}")

    try:
        code = args.module.read_bytes()
        sdk = next((sdk for sdk in SDKS if sdk.marker in code), None)
        features = {*(sdk.features if sdk else ()), *(["wasi"] if args.wasi else [])}
        variables = {"$crash_site": sdk.crash_site() if sdk else ANY_CRASH_SITE, "$file": str(HERE / "README.md")}
        cases = {name: read_case(paths[name], variables) for name in args.names or paths}
        skipped = [name for name, case in cases.items() if not case.needs <= features]
        chosen = {name: case for name, case in cases.items() if name not in skipped}
        if not chosen:
            raise SuiteError("no case applies to this module")
        failed = sum(check(args.module, name, case) for name, case in chosen.items())
    except (OSError, SuiteError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    runs = sum(len(case.runs) for case in chosen.values())
    print(f"{runs - failed} of {runs} runs passed." + (f" Skipped: {', '.join(skipped)}." if skipped else ""))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())

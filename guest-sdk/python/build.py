#!/usr/bin/env python3
"""Builds a Python function into a WebAssembly component.

The tools are installed once, under $CAUCE_TOOLS or else the user's cache folder. A requirements.txt beside the function
is installed into the component.
"""

from __future__ import annotations

import argparse
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

COMPONENTIZE_PY = "componentize-py==0.25.1"
PYTHON_MIN = (3, 11)

SDK = Path(__file__).resolve().parent
# In the wheel this is the package `cauce_build`, which holds the WIT and lies beside `cauce`.
PACKAGE, WIT = (SDK.parent / "cauce", SDK / "wit") if (SDK / "wit").is_dir() else (SDK / "cauce", SDK.parent / "wit")

ENTRY = "cauce_entry"
# The entry module prints a user's mistake between two of these, to be picked out of componentize-py's own report.
ERROR_MARKER = "<cauce-error>"
ENTRY_SOURCE = """\
import sys

sys.dont_write_bytecode = True

from cauce.component import load

Handler = load({module!r}, {marker!r})
"""


class BuildError(Exception):
    pass


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("app", metavar="APP.py", type=Path, help="the module that exports the function")
    parser.add_argument("output", metavar="OUT.wasm", type=Path, help="where to write the component")
    arguments = parser.parse_args()
    try:
        build(arguments.app, arguments.output)
    except (BuildError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def build(app: Path, output: Path) -> None:
    check(app, output)
    tools = install_tools()
    with tempfile.TemporaryDirectory(prefix="cauce-build-") as scratch:
        stage, packages, component = Path(scratch, "sdk"), Path(scratch, "packages"), Path(scratch, "function.wasm")
        shutil.copytree(PACKAGE, stage / "cauce", ignore=shutil.ignore_patterns("__pycache__"))
        (stage / f"{ENTRY}.py").write_text(ENTRY_SOURCE.format(module=app.stem, marker=ERROR_MARKER), encoding="utf-8")
        packages.mkdir()
        if (requirements := app.parent / "requirements.txt").is_file():
            pip(tools, ["--no-compile", "--target", packages, "--requirement", requirements.name], app.parent)
        componentize(app, tools, [stage, app.parent.resolve(), packages], component)
        output.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(component, output)


def check(app: Path, output: Path) -> None:
    if sys.version_info < PYTHON_MIN:
        raise BuildError(f"Python {PYTHON_MIN[0]}.{PYTHON_MIN[1]} or later is needed, not {sys.version.split()[0]}")
    if not app.is_file():
        raise BuildError(f"there is no file {app}")
    if app.suffix != ".py" or "." in app.stem:
        raise BuildError(f"{app} must be named NAME.py, with no other dot")
    if app.stem in {*sys.stdlib_module_names, "cauce", "msgpack", "wit_world", ENTRY}:
        raise BuildError(f"rename {app}: the component already has a module named {app.stem}")
    if output.suffix != ".wasm":
        raise BuildError(f"{output} must be named NAME.wasm")
    if not (WIT / "function.wit").is_file():
        raise BuildError(f"the SDK is incomplete: there is no {WIT / 'function.wit'}")


def install_tools() -> Path:
    """Returns a virtual environment with the pinned tools, which it makes the first time."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    root = Path(os.environ.get("CAUCE_TOOLS") or cache / "cauce").resolve()
    requirements = SDK / "requirements.txt"
    recipe = [COMPONENTIZE_PY, requirements.read_text(encoding="utf-8"), sys.version, sys.base_prefix]
    tools = root / f"componentize-py-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]}"
    if tools.is_dir():
        return tools

    print(f"Installing {COMPONENTIZE_PY} in {tools}", file=sys.stderr)
    root.mkdir(parents=True, exist_ok=True)
    # Made aside and then renamed, so that a build which is interrupted, or runs at the same time, never sees half.
    with tempfile.TemporaryDirectory(prefix="partial-", dir=root) as scratch:
        partial = Path(scratch, "venv")
        run([sys.executable, "-m", "venv", partial], "cannot make a virtual environment; is python3-venv installed?")
        pip(partial, [COMPONENTIZE_PY, "--requirement", requirements], SDK)
        try:
            partial.rename(tools)
        except OSError:
            if not tools.is_dir():
                raise
    return tools


def componentize(app: Path, tools: Path, python_path: list[Path], component: Path) -> None:
    # Not by its script, whose first line names the folder from before the rename.
    command: list[str | Path] = [python_of(tools), "-I", "-c", "import componentize_py; componentize_py.script()"]
    command += ["--quiet", "--wit-path", WIT, "--world", "function", "componentize", ENTRY, "--output", component]
    for folder in python_path:
        command += ["--python-path", folder]
    # It adds the packages of $VIRTUAL_ENV, which must be ours and not whatever the user has activated.
    result = capture(command, component.parent, {**os.environ, "VIRTUAL_ENV": str(tools)})
    if result.returncode != 0:
        _, *marked = result.stdout.split(ERROR_MARKER)
        raise BuildError(f"{app}: {marked[0]}" if len(marked) > 1 else f"componentize-py failed\n{result.stdout}")


def pip(venv: Path, arguments: list[str | Path], folder: Path) -> None:
    command: list[str | Path] = [python_of(venv), "-I", "-m", "pip", "--disable-pip-version-check", "--quiet"]
    run([*command, "install", *arguments], "pip cannot install the requirements", folder)


def python_of(venv: Path) -> Path:
    return venv / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def run(command: list[str | Path], problem: str, folder: Path | None = None) -> None:
    result = capture(command, folder)
    if result.returncode != 0:
        raise BuildError(f"{problem}\n{result.stdout.strip()}")


def capture(
    command: list[str | Path], folder: Path | None, env: dict[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace", check=False
    )


if __name__ == "__main__":
    sys.exit(main())

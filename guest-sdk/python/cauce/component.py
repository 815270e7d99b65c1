"""Joins a function to the bindings that componentize-py generates. It can be imported only inside a component."""

import gc
import io
import os
import sys
from importlib import import_module
from typing import Any

from componentize_py_types import Err  # type: ignore[import-not-found]
from wit_world.exports.handler import Manifest  # type: ignore[import-not-found]
from wit_world.imports import host  # type: ignore[import-not-found]

from .call import Call
from .definition import Definition
from .errors import DeploymentError, describe
from .event_random import EventRandom
from .function import exported
from .instance import Instance

# A component has no files, so it has only the modules that were imported while it was built. The standard library
# imports these when they are first needed.
_LAZY_MODULES = ["_strptime", *(f"encodings.{name}" for name in ("ascii", "latin_1", "utf_16", "utf_8_sig", "cp1252"))]

_random = EventRandom()


class _Host:
    log = staticmethod(host.log)
    get = staticmethod(host.get)
    put = staticmethod(host.put)
    scan = staticmethod(host.scan)
    look_up = staticmethod(host.look_up)

    def enter(self, slot: int, timestamp: int, offset: int) -> None:
        host.enter(slot, timestamp, offset)
        _random.forget()


def load(module: str, error_marker: str) -> type:
    """Imports the user's module, while the component is built, and returns the class of the `handler` export."""
    _random.install()
    for name in _LAZY_MODULES:
        import_module(name)
    try:
        __import__(module)  # Unlike import_module, it adds no line of its own to an error.
        if len(exported) != 1:
            raise DeploymentError(f"exactly one class must be marked with @export, but {len(exported)} are")
        definition = Definition(exported[0])
    except (Exception, SystemExit) as error:
        print(f"\n{error_marker}{_explain(error)}{error_marker}", file=sys.stderr, flush=True)
        raise

    _flush()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # By the line, so that what was printed before a trap reaches the logs.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True, write_through=False)
    # Instances share the snapshot's pages until they write to them, as the collector would.
    gc.collect()
    gc.freeze()

    # Not a field, because the bindings make a new Handler for each call.
    instance: Instance

    class Handler:
        def configure(self, deployment: Any) -> Any:
            nonlocal instance
            try:
                function = definition.instantiate(dict(deployment.settings))
                instance = Instance(definition, function, deployment.inputs, deployment.outputs, deployment.tables)
            except (Exception, SystemExit) as error:  # noqa: BLE001 - anything that escapes is a bare trap
                raise Err(describe(error).encode(errors="backslashreplace").decode()) from None
            finally:
                _flush()
            return Manifest(definition.version, definition.version_min)

        def process(self, batch: bytes) -> bytes:
            effects = Call(instance, _Host(), batch).run()
            _flush()
            return effects

    return Handler


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()


def _explain(error: BaseException) -> str:
    if isinstance(error, SyntaxError):
        return f"SyntaxError: {error.msg} (at {os.path.basename(error.filename or '')}:{error.lineno})"
    if isinstance(error, ImportError):
        return f"{describe(error)}\nList packages in a requirements.txt beside the function. Only pure Python works."
    return describe(error)

"""Write Cauce functions in Python: subclass `Function`, mark it with `@export`, and test it with a `Harness`."""

from .codec import TOMBSTONE, Raw
from .context import Context
from .errors import DeploymentError, Failure, Reject, Retry
from .fake_broker import Message
from .function import Function, export
from .harness import Harness
from .ordered_map import OrderedMap

__all__ = [
    "TOMBSTONE",
    "Context",
    "DeploymentError",
    "Failure",
    "Function",
    "Harness",
    "Message",
    "OrderedMap",
    "Raw",
    "Reject",
    "Retry",
    "export",
]

"""A function as it is deployed."""

from collections.abc import Sequence

from .definition import Definition
from .function import AnyFunction
from .names import Names


class Instance:
    def __init__(
        self,
        definition: Definition,
        function: AnyFunction,
        inputs: Sequence[str],
        outputs: Sequence[str],
        tables: Sequence[str],
    ) -> None:
        self.definition = definition
        self.function = function
        self.inputs = Names("input", inputs, function.needs_inputs)
        self.outputs = Names("output", outputs, function.needs_outputs)
        self.tables = Names("table", tables, function.needs_tables)

"""The names that a deployment gives its inputs, outputs and tables."""

from collections.abc import Sequence

from .errors import DeploymentError, Reject


class Names:
    def __init__(self, kind: str, names: Sequence[str], needed: Sequence[str]) -> None:
        self.all = list(names)
        self._kind = kind
        self._numbers = {name: number for number, name in enumerate(names)}
        for name in needed:
            if name not in self._numbers:
                raise DeploymentError(f'it needs the {kind} "{name}", but is deployed with {self._listed()}')

    def number(self, name: str) -> int:
        if name not in self._numbers:
            # As the broker would, were it given a number that it does not know.
            raise Reject(f'the function has no {self._kind} named "{name}"; it has {self._listed()}')
        return self._numbers[name]

    def _listed(self) -> str:
        return ", ".join(self.all) or "none"

from dataclasses import field
from datetime import timedelta
from operator import methodcaller
from types import new_class
from typing import Any, Literal
from unittest import TestCase

from cauce import Context, DeploymentError, Function, Harness, Raw
from cauce.definition import Definition
from conformance import Conformance


class Rule(Function[Raw, None, None]):
    limit: int
    share: float = 0.5
    strict: bool | None = None
    code: str = ""
    window: timedelta = timedelta()
    mode: Literal["warn", "block"] = "warn"
    countries: list[str] = field(default_factory=list)

    def on_record(self, value: Raw, state: None, cx: Context[None]) -> None:
        pass


class Settings(TestCase):
    def test_each_is_read_by_its_type(self) -> None:
        texts = {"limit": "5", "share": "1", "strict": "true", "code": "007", "window": "1m 30s", "countries": "DE, FR"}
        rule = Rule(limit=5, share=1, strict=True, code="007", window=timedelta(seconds=90), countries=["DE", "FR"])
        self.assertEqual(Definition(Rule).instantiate(texts), rule)

    def test_a_missing_unknown_or_malformed_one_is_named(self) -> None:
        self.assertRaisesRegex(DeploymentError, 'needs the setting "limit"', Harness, Rule)
        self.assertRaisesRegex(DeploymentError, 'no setting named "limt"', Harness, Rule, {"limt": "5"})
        wrong = [("limit", "1.5"), ("share", "half"), ("strict", "1"), ("mode", "off")]
        for name, text in wrong + [
            ("window", text) for text in ("", "90", "-1s", "1s 2", "1 fortnight", "9" * 30 + "y")
        ]:
            self.assertRaisesRegex(DeploymentError, f'{name}="{text}"', Harness, Rule, {"limit": "1", name: text})


class Declarations(TestCase):
    def test_a_needed_name_must_be_deployed(self) -> None:
        self.assertRaisesRegex(DeploymentError, 'needs the output "side"', Harness, Conformance, outputs=["main"])

    def test_a_mistake_is_explained(self) -> None:
        function: Any = Function
        cases: list[tuple[Any, dict[str, Any], str]] = [
            (function, {}, "must name its types"),
            (function[int, int | None, int], {}, "field of a dataclass"),
            (function[int, Any, int], {}, "cannot be made"),
            (function[int, tuple[int, int], int], {}, "cannot be made"),
            (function[int, int, int], {"state_version_min": 2}, "from 0 to state_version"),
            (function[int, int, int], {"state_version_min": 0}, "must define migrate"),
            (function[int, int, int], {"needs_tables": "rates"}, "tuple of names"),
            (function[int, int, int], {"__annotations__": {"state_version": int}}, "cannot be a setting"),
            (function[int, int, int], {"__annotations__": {"rates": dict}}, '"rates" cannot be read from text'),
        ]
        for base, members, message in cases:
            body = {"on_record": Rule.on_record, **members}
            cls = new_class("Wrong", (base,), exec_body=methodcaller("update", body))
            self.assertRaisesRegex(DeploymentError, message, Definition, cls)

"""A new project, laid out as `cauce function new` does. Nothing here compiles a component."""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import TestCase

from . import EXAMPLES, SDK


class NewProject(TestCase):
    def setUp(self) -> None:
        self.project = Path(self.enterContext(TemporaryDirectory()))
        shutil.copytree(SDK / "template", self.project, dirs_exist_ok=True)
        shutil.copy(EXAMPLES / "velocity.py", self.project / "function.py")
        shutil.copytree(SDK, self.project / "cauce-sdk/python", ignore=shutil.ignore_patterns("tests", "template"))

    def python(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=self.project, capture_output=True, text=True, check=False)

    def test_its_tests_pass(self) -> None:
        result = self.python(
            "-c",
            "import sys; sys.path[:0] = ['.', 'cauce-sdk/python']; import test_function as tests;"
            "print(len([test() for name, test in vars(tests).items() if name.startswith('test_')]))",
        )
        self.assertEqual((result.stderr, result.stdout), ("", "1\n"))

    def test_a_wrong_build_command_is_explained_in_a_line(self) -> None:
        (self.project / "queue.py").touch()
        for app, output, message in [
            ("missing.py", "out.wasm", "there is no file missing.py"),
            ("queue.py", "out.wasm", "rename queue.py"),
            ("function.py", "function.py", "must be named NAME.wasm"),
            ("function.py", "out.wasm", "the SDK is incomplete"),
        ]:
            result = self.python("cauce-sdk/python/build.py", app, output)
            self.assertEqual(result.returncode, 1)
            self.assertRegex(result.stderr, rf"\Aerror: .*{message}.*\n\Z")

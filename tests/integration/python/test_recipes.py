"""The code in docs/python.md works as it stands."""

import gzip
import pathlib
import re

from dump_test_case import DumpTestCase

PAGE = pathlib.Path(__file__).resolve().parents[3] / "docs/python.md"


class RecipesTest(DumpTestCase):
    def run_recipe(self, heading, usage=""):
        """Runs the first block under `heading`, and returns the one file that it wrote."""
        section = PAGE.read_text().split(f"## {heading}\n")[1]
        recipe = re.search(r"```python\n(.*?)```", section, re.DOTALL)[1]
        self.run_program(f"import os; os.chdir(os.path.dirname(path))\n{recipe}\n{usage}")
        (path,) = self.directory.iterdir()
        return path.read_bytes()

    def test_first_dump(self):
        self.assert_complete(self.run_recipe("Take a dump"))

    def test_signal(self):
        usage = "signal.raise_signal(signal.SIGUSR1)"
        self.assert_complete(self.run_recipe("Dump on a signal", usage))

    def test_forked_child(self):
        usage = "assert os.waitpid(start_dump(path), 0)[1] == 0"
        self.assert_complete(self.run_recipe("Dump from a forked child", usage))

    def test_gzip(self):
        self.assert_complete(gzip.decompress(self.run_recipe("Dump through gzip")))

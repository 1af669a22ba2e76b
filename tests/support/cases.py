"""The SQL cases in tests/cases. Their headers say:

what:               the mistake that the case exposes
on:                 the versions that it runs on
across:             the pairs of different versions that it must replicate between
gtid: off           that it needs servers without GTIDs
sql-mode refuses:   why plain SQL cannot replay it exactly, in the words with which mode = "sql" may stop
A>B refuses:        the same for a statement that means something else on version B than on A
"""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path


@dataclass
class Case:
    path: Path

    @property
    def schemas(self):
        """Its own schema, and a second one that it may create."""
        name = self.path.stem.replace("-", "_")
        return name, f"{name}_b"

    @property
    def gtid(self):
        return self.header("gtid") != ["off"]

    @cached_property
    def text(self):
        return self.path.read_text(encoding="utf-8")

    def header(self, key):
        found = re.search(rf"^-- {key}: (.*)$", self.text, re.MULTILINE)
        return found[1].split() if found else []

    def runs_between(self, source, target):
        across = source == target or f"{source}>{target}" in self.header("across")
        return across and {source, target} <= set(self.header("on"))

    def refusal(self, source, target, mode):
        """The words of the one error that may stop this case on a route. Empty where it must replicate."""
        if words := self.header(f"{source}>{target} refuses"):
            return " ".join(words)
        by_sql = mode == "sql" or source.startswith("mariadb") != target.startswith("mariadb")
        return " ".join(self.header("sql-mode refuses")) if by_sql else ""

    def run_on(self, server):
        schema = self.schemas[0]
        create = f"CREATE DATABASE {schema} CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci;\nUSE {schema};\n"
        server.script(create + self.text)


CASES = [Case(path) for path in sorted((Path(__file__).parents[1] / "cases").glob("*.sql"))]

"""The examples of docs/service.md, by the heading that they stand under."""

import re
from pathlib import Path

_PAGE = (Path(__file__).parents[2] / "docs" / "service.md").read_text(encoding="utf-8")


def example(heading, language="sh"):
    section = _PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.search(rf"```{language}\n(.*?)```", section, re.DOTALL)[1].splitlines()

"""A plugin's upgrade that adds a setting keeps its books' records."""

import pytest

from support.project import LLM_BOOK, STAND_IN
from trader_core.testing import flat_bars

PLUGIN = """
from pydantic import Field
from trader_core import *

class Keys(Settings):
    days: int = {days}
    {added}

class Rule(Strategy):
    name, version, Config = "rule", "1", Keys

    def decide(self, moment):
        return Decision("hold", "")

@hookimpl
def trader_strategies():
    return [Rule]
"""


@pytest.mark.parametrize(
    ("days", "added", "segments", "templates"),
    [
        (5, "more: int = 1", 2, 2),
        (5, "more: int = Field(1, exclude_if=lambda value: value == 1)", 2, 1),
        (6, "", 4, 2),
    ],
)
def test_a_new_key_at_its_default_starts_no_segment(project, days, added, segments, templates):
    project.prices(A=flat_bars(2))
    books = f'{LLM_BOOK}sections = ["rule"]\n[books.rule]\nstrategy = "rule"'
    project.configure('plugins = ["rule.py"]', STAND_IN, books)
    project.write("rule.py", PLUGIN.format(days=5, added=""))
    project.run("2020-01-02")
    project.write("rule.py", PLUGIN.format(days=days, added=added))
    project.run("2020-01-03")
    assert len(project.json("compare")["segments"]) == segments
    asked = project.json("decisions", "--book", "llm")
    assert len({project.json("why", d["id"])["template_id"] for d in asked}) == templates

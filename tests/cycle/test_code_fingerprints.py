"""Which files count as a strategy's own, when an edit without a new version is noticed."""

import importlib
import sys

import pytest

from trader_core.config.code import code_fingerprint
from trader_core.testing import flat_bars
from trader_plugins.strategies import rsi_revert

MINE = """
from trader_core import Decision, Strategy, hookimpl
{top}

class Mine({base}):
    name, version = "mine", "1"

    def decide(self, moment):
        if moment.close < 0:
            {later}
        return Decision("hold", f"At {{moment.close:{{8}}.2f}}")

trader_strategies = hookimpl(lambda: [Mine])
"""


def source(top="", later="pass", base="Strategy"):
    return MINE.format(top=top, later=later, base=base)


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Write files into a folder on the import path, and import `Mine` from one of them."""

    def load(module, files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.syspath_prepend(tmp_path)
        return importlib.import_module(module).Mine

    yield load
    for name in [name for name in sys.modules if name.startswith("made_up_")]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("imports", "counts"),
    [
        ({"top": "from ..levels import LEVEL"}, True),
        ({"top": "from .. import levels"}, True),
        ({"top": "import made_up_package.levels"}, True),
        ({"top": "from . import relay"}, True),
        ({"later": "from made_up_package import levels"}, True),
        ({"top": "import made_up_library"}, False),
        ({}, False),
    ],
)
def test_a_file_of_the_package_counts_if_it_is_imported(load, tmp_path, imports, counts):
    edited = ("made_up_package/levels.py", "made_up_library.py")
    files = {
        "made_up_package/__init__.py": "",
        "made_up_package/rules/mine.py": source(**imports),
        "made_up_package/rules/relay.py": "from . import mine\nfrom ..levels import *",
        **dict.fromkeys(edited, "LEVEL = 1"),
    }
    mine = load("made_up_package.rules.mine", files)
    before = code_fingerprint(mine)
    for name in edited:
        (tmp_path / name).write_text("LEVEL = 2")
    assert (code_fingerprint(mine) != before) == counts


def test_an_edit_beside_a_single_file_is_noticed(project):
    def warnings(day):
        return [problem["code"] for problem in project.json("run", "--as-of", day)["problems"]]

    project.prices(A=flat_bars(5))
    project.write("mine.py", source(top="from levels import LEVEL"))
    project.write("levels.py", "LEVEL = 1")
    project.configure('plugins = ["mine.py"]', '[books.mine]\nstrategy = "mine"')
    assert warnings("2020-01-02") == []
    project.write("levels.py", '"""The levels."""\nLEVEL = (1)  # Still.')
    project.write("unrelated.py", "LEVEL = 3")
    assert warnings("2020-01-03") == []
    project.write("levels.py", "LEVEL = 2")
    assert warnings("2020-01-06") == ["code_changed"]


def test_traders_files_and_pythons_do_not_count(load, tmp_path, monkeypatch):
    top = "import abc\nfrom trader_plugins.strategies.rsi_revert import RsiRevert"
    mine = load("made_up_heir", {"made_up_heir.py": source(top, base="RsiRevert, abc.ABC")})
    before = code_fingerprint(mine)
    (upgraded := tmp_path / "upgraded.py").write_text("ALL = 'new'")
    for module in (rsi_revert, sys.modules["abc"], sys.modules["trader_core.api.strategy"]):
        monkeypatch.setattr(module, "__file__", str(upgraded))
    assert code_fingerprint(mine) == before
    assert code_fingerprint(rsi_revert.RsiRevert) is None


def test_a_fingerprint_is_the_same_in_every_folder_and_version_of_python(load):
    """Journals store it, so a change here would warn every user of an edit."""
    assert code_fingerprint(load("made_up_one", {"made_up_one.py": source()})) == "9da26399885b9d7e"

"""The docs' code runs, and nothing public is missing from them."""

import inspect
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import trader_core
from trader_core import indicators, testing
from trader_core.api import hookspecs
from trader_core.cli import main
from trader_core.config import schema
from trader_core.config.registry import HOOKS

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path.read_text(encoding="utf-8") for path in (ROOT / "docs").rglob("*.md")}
FOR_PLUGINS = "\n".join(text for name, text in PAGES.items() if name.startswith("plugin"))


@pytest.mark.parametrize("hook", HOOKS)
def test_every_hook_has_a_docstring_a_place_in_the_reference_and_a_test(hook):
    spec = getattr(hookspecs, hook)
    assert spec.__doc__
    assert f"`{hook}({', '.join(inspect.signature(spec).parameters)})`" in FOR_PLUGINS
    assert f"def test_{hook}(" in Path(__file__).with_name("test_hooks.py").read_text()


def test_every_public_name_is_documented():
    names = [*trader_core.__all__, *indicators.__all__, *testing.__all__]
    code = " ".join(re.findall(r"`([^`]+)`", FOR_PLUGINS.replace("```", "`")))
    assert [name for name in names if not re.search(rf"\b{name}\b", code)] == []


@pytest.fixture(scope="module")
def generated():
    """The text that docs/generate.py would write, by the page's name."""
    pages = runpy.run_path(str(ROOT / "docs" / "generate.py"))["pages"]()
    return {path.name: text for path, text in pages.items()}


@pytest.mark.parametrize("page", ["settings.md", "command-list.md"])
def test_a_generated_page_is_current(generated, page):
    assert PAGES[page] == generated[page], f"{page} is out of date. Run `python docs/generate.py`."


def test_every_config_key_is_listed_with_a_description(generated):
    page = generated["settings.md"]
    rows = re.findall(r"^\| `(\w+)` \|.*?\| (.*) \|$", page, re.MULTILINE)
    assert [key for key, meaning in rows if not meaning.split("One of ")[0].strip()] == []
    listed = {key for key, _ in rows} | set(re.findall(r"^## `\[(\w+)", page, re.MULTILINE))
    tables = [kind for kind in vars(schema).values() if hasattr(kind, "model_fields")]
    assert {key for table in tables for key in table.model_fields} - listed == set()


def test_every_command_is_listed(generated):
    listed = re.findall(r"^### `(.*)`", generated["command-list.md"], re.MULTILINE)
    assert sorted(listed) == sorted(main.commands)


def test_links_lead_somewhere():
    for path in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        for target, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text(encoding="utf-8")
        ):
            linked = path.parent / target if target else path
            assert linked.exists(), (path.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings
                ], (path.name, anchor)


def test_the_tutorial(project, monkeypatch):
    """Does as the page says, except that pip's job is done by hand, to need no package index."""
    blocks = re.findall(r"```(\w+)\n(.*?)```", PAGES["first-plugin.md"], re.DOTALL)
    files = iter(["streak.py", "streaks/tests/test_streaks.py", "dip.py"])
    config, shown = Path("trader.toml"), ""
    for language, text in blocks:
        if language == "python":
            Path(name := next(files)).write_text(text)
            if name == "dip.py":
                config.write_text('plugins = ["dip.py"]\n' + config.read_text())
        elif language == "toml":
            config.write_text(
                text + config.read_text()
                if text.startswith("plugins")
                else config.read_text() + text
            )
        else:
            for program, *arguments in map(shlex.split, text.splitlines()):
                shown += shell(project, monkeypatch, program, arguments)
    assert "<streak>\nDays in a row: " in shown
    assert "2 passed" in shown
    assert "Stored only: 0\n" in shown
    assert [
        s["changed"] for s in project.json("compare")["segments"] if s["book"] == "with_streak"
    ] == ["start"]
    assert project.json("trades", "--book", "dip", "--journal", "backtest.db")


def shell(project, monkeypatch, program, arguments):
    match program:
        case "trader":
            return project(*arguments).stdout
        case "cd":
            monkeypatch.chdir(*arguments)
        case "cp":
            shutil.copy(*arguments)
        case "pip":
            Path("trader.toml").write_text(
                Path("trader.toml").read_text().replace('plugins = ["streak.py"]', "")
            )
            points = tomllib.loads(Path("streaks/pyproject.toml").read_text())["project"][
                "entry-points"
            ]["trader"]
            info = Path("streaks/src/trader_streaks-0.1.0.dist-info")
            info.mkdir()
            (info / "METADATA").write_text("Name: trader-streaks\nVersion: 0.1.0\n")
            (info / "entry_points.txt").write_text(
                "[trader]\n" + "".join(f"{k} = {v}\n" for k, v in points.items())
            )
            monkeypatch.syspath_prepend(info.parent.resolve())
        case _:
            variables = {**os.environ, "PYTHONPATH": "streaks/src"}
            command = [sys.executable, "-m", program, *arguments]
            return subprocess.run(
                command, env=variables, capture_output=True, text=True, check=True
            ).stdout
    return ""

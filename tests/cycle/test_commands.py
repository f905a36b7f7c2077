"""The first minutes with the command line."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from trader_core.cli import main
from trader_core.testing import answer, random_walk

ROOT = Path(__file__).parents[2]


def test_the_demo_and_every_command_that_it_suggests(project, monkeypatch):
    shown = project("demo").stdout
    assert all(
        words in shown
        for words in ("Template: frame@1 llm@2", "stand-in", "Quandl WIKI", "equal-weight")
    )
    assert shown.count("survivors") == 1
    assert "not empty" in project("demo", "trader-demo", exits=2).stderr
    monkeypatch.chdir("trader-demo")
    suggested = [shlex.split(line)[1:] for line in shown.split("Next\n")[1].splitlines()[1:]]
    for arguments in [
        *suggested,
        ["decisions"],
        ["status"],
        ["plugins"],
        ["doctor"],
        ["replay", "--without", "technicals", "--sample", 60],
    ]:
        output = project(*arguments).stdout
        assert arguments[0] == "why" or max(map(len, output.splitlines())) <= 80
    assert max(map(len, shown.splitlines())) <= 80
    books = project.json("compare")["books"]
    assert [book["name"] for book in books if book["trades"] > 5] == [
        "llm",
        "rsi",
        "bollinger",
        "turtle",
    ]


def test_the_demo_with_a_model_asks_it(project, model):
    assert "ANTHROPIC_API_KEY" in project("demo", "--model", "claude-sonnet-5-6", exits=2).stderr
    model.script = lambda user: answer("buy")
    result = project("demo", "--model", "claude-sonnet-5-6", "--base-url", model.url, "--yes")
    assert len(model.requests) == 84
    assert "stand-in" not in result.output


def test_init_writes_a_config_that_loads_and_overwrites_nothing(project):
    project.write(".env", "MINE=1")
    project("init")
    assert (project.folder / ".env").read_text() == "MINE=1"
    assert "ANTHROPIC_API_KEY is not set" in project("run", exits=2).stderr
    assert project.json("prompt", "--sample")["template_id"]
    assert "exists already" in project("init", exits=2).stderr


def test_the_example_config_runs(project):
    shutil.copy(ROOT / "config.example.toml", "trader.toml")
    bars = random_walk(60)
    project.prices(AAPL=bars, MSFT=bars, SPY=bars)
    project("backtest", "--from", bars.day(0), "--to", bars.day(-1))
    assert project.json("prompt", "--sample")["template_id"]


@pytest.mark.parametrize("name", sorted(main.commands))
def test_help_has_examples_that_parse(project, name):
    examples = project(name, "--help").stdout.split("Examples:")[1].replace("\\\n", "")
    commands = [shlex.split(line) for line in examples.strip().splitlines()]
    assert any(words[1] == name for words in commands)
    for _, command, *arguments in commands:
        main.commands[command].make_context(command, arguments)


def test_version(project):
    assert re.fullmatch(r"trader, version \d+\.\d+\.\d+\n", project("--version").stdout)

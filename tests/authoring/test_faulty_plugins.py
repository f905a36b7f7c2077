"""Deliberately faulty plugins: each is caught, and none stops an unrelated book."""

from pathlib import Path

import pytest

from support.project import LLM_BOOK, STAND_IN
from trader_core.testing import random_walk

BARS = random_walk(400)
STRATEGY = """
import numpy as np
from trader_core import *

class Faulty(Strategy):
    name, version, calls = "faulty", "1", []

    def study(self, bars):
        close = bars.close
        tomorrow = np.append(close[1:], np.nan)
        {study}

    def decide(self, moment):
        {decide}

@hookimpl
def trader_strategies():
    return [Faulty]
"""
SECTION = """
import datetime, time
from trader_core import *

class Faulty(Section):
    name, version, samples = "faulty", "1", ({{"value": 1.5}},)

    def gather(self, context):
        {gather}

    def render(self, facts):
        {render}

@hookimpl
def trader_sections():
    return [Faulty]
"""


def strategy(study="return Study({})", decide='return Decision("buy", "")'):
    return STRATEGY.format(study=study, decide=decide)


def section(gather='return {"value": 2}', render='return "Value: " + fmt.number(facts["value"])'):
    return SECTION.format(gather=gather, render=render)


CHEATS = {
    "peeks at tomorrow": strategy("return Study({}, entries=tomorrow > close)"),
    "peeks rarely": strategy("return Study({}, entries=tomorrow > close * 1.055)"),
    "peeks rarely, in a column": strategy('return Study({"go": (tomorrow > close * 1.055) * 1.0})'),
    "peeks to drop a signal": strategy(
        "return Study({}, entries=(close > bars.open) & ~(tomorrow < close))"
    ),
    "scales by the whole mean": strategy('return Study({"x": close / close.mean()})'),
}
FAULTY = {
    **{name: (source, "looks ahead") for name, source in CHEATS.items()},
    "keeps the bars for decide": (
        strategy("self.bars = bars; return Study({})", "return Decision('buy', str(self.bars))"),
        "not on `self`",
    ),
    "peeks in decide": (
        strategy(
            "self.calls[:] = close; return Study({})",
            "return Decision('buy' if len(self.calls) > len(moment.bars) else 'hold', '')",
        ),
        "hands data to `decide`",
    ),
    "misspells a fact": (section(render='return fmt.number(facts["valeu"])'), "no sample has"),
    "gathers another key": (section(gather='return {"worth": 2}'), "Use one name"),
    "forgets its scope": (section(gather="return context.book.position"), "faulty.py, line 9"),
    "prints 50 for a missing value": (
        section(render='return fmt.number(facts["value"] or 50)'),
        "prints the number 50.00",
    ),
    "writes to the bars": (strategy("close[-1] = 0"), "writes to the bars"),
    "forces the bars open": (strategy("close.flags.writeable = True"), "WRITEABLE"),
    "keeps state": (
        strategy(decide='self.calls.append(1); return Decision("hold", str(len(self.calls)))'),
        "Keep no state",
    ),
    "never forgets": (strategy('return Study({"top": np.cumsum(close)})'), "`warmup`"),
    "needs a long history": (strategy("close[20]; return Study({})"), "With 1 bar(s)"),
    "exits the process": (strategy(decide="raise SystemExit"), "SystemExit"),
    "prints 0 for a missing value": (
        section(render="return f\"Value: {facts['value'] or 0:.2f}\""),
        "prints the number 0.00",
    ),
    "prints None": (section(render="return f\"Value: {facts['value']}\""), "prints 'None'"),
    "reads the clock in render": (
        section(render='return f"On {datetime.date.today()}"'),
        "today()",
    ),
    "returns what is not JSON": (section(gather='return {"value": object()}'), "JSON"),
    "is huge": (section(render='return "x" * 10**6'), "limit"),
    "hangs in gather": (section(gather="time.sleep(60)"), "It hangs"),
    "raises on import": ("raise RuntimeError('no such luck')", "no such luck"),
    "misspells a hook": (
        strategy().replace("trader_strategies", "trader_stratgies"),
        "'trader_strategies'",
    ),
    "forgets the decorator": (strategy().replace("@hookimpl", ""), "@hookimpl"),
    "returns an instance": (
        strategy().replace("[Faulty]", "[Faulty()]"),
        "list of Strategy subclasses",
    ),
    "has no version": (strategy().replace('"1"', "1"), "version string"),
    "wants another API": (strategy() + "trader_api = 2", "needs plugin API 2"),
}


def install(project, source):
    project.prices(A=BARS)
    project.write("faulty.py", source)
    book = f'{LLM_BOOK}extra_sections = ["faulty"]\n[sections.faulty]\ntimeout_seconds = 1'
    if "(Section)" not in source:
        book = '[books.faulty]\nstrategy = "faulty"'
    project.configure(
        'live = "rsi"\nplugins = ["faulty.py"]\n[books.rsi]\nstrategy = "rsi_revert"',
        STAND_IN,
        book,
    )


@pytest.mark.parametrize("fault", FAULTY)
def test_check_says_what_to_change_and_live_trades_on(project, fault):
    source, said = FAULTY[fault]
    install(project, source)
    [row] = project.json("check", "faulty", exits=1)
    assert row["distribution"] == "faulty.py"
    assert any(said in (check["detail"] or "") for check in row["checks"] if not check["passed"]), (
        row
    )
    project.run(BARS.day(-1), exits=(0, 1))
    assert [d["fault"] for d in project.json("decisions", "--book", "rsi")] == [None]


@pytest.mark.parametrize("cheat", CHEATS)
def test_a_backtest_refuses_a_cheat_and_runs_the_rest(project, cheat):
    install(project, CHEATS[cheat])
    span = ("backtest", "--from", BARS.day(0), "--to", BARS.day(-1))
    report = project.json(*span, exits=1)
    assert ([b["name"] for b in report["books"]], report["problems"][0]["code"]) == (
        ["rsi"],
        "look_ahead",
    )
    assert "looks ahead" in project(*span, "--book", "faulty", exits=2).stderr


@pytest.mark.parametrize("fault", ["hangs in gather", "is huge", "returns what is not JSON"])
def test_a_broken_section_costs_only_its_own_block(project, fault):
    install(project, FAULTY[fault][0])
    config = (project.folder / "trader.toml").read_text()
    project.configure(
        config.replace('extra_sections = ["faulty"]', 'sections = ["prices", "faulty", "position"]')
    )
    assert "Section faulty" in project.run(BARS.day(-1)).stderr
    story = project.json("why", project.json("decisions", "--book", "llm")[0]["id"])
    assert story["user"].endswith(
        "<faulty>\nnot available\n</faulty>\n\n<position>\nNo shares are held.\n</position>"
    )
    assert (story["fault"], story["inputs"]["sections"]["faulty"]["status"]) == (None, "failed")
    assert project.json("verify")["rebuilt"] == 1


def test_changed_wording_fails_the_check_until_the_version_is_raised(project):
    install(project, section())
    project("check", "faulty")
    project.write("faulty.py", section().replace("Value", "Worth"))
    assert "still faulty@1" in " ".join(project("check", "faulty", exits=1).stdout.split())
    project.write("faulty.py", section().replace("Value", "Worth").replace('"1"', '"2"'))
    project("check", "faulty")


def test_a_broken_plugin_is_a_warning_if_unused_and_exit_2_if_live_needs_it(project):
    install(project, FAULTY["raises on import"][0])
    config = (project.folder / "trader.toml").read_text()
    project.configure(config.replace('live = "rsi"', 'live = "faulty"'))
    assert "no such luck" in project.run(BARS.day(-1), exits=2).stderr
    project.configure(config.replace('[books.faulty]\nstrategy = "faulty"', ""))
    assert "Warning: Plugin faulty.py" in project.run(BARS.day(-1)).stderr


def test_a_name_that_two_plugins_claim_is_given_to_neither(project):
    install(project, strategy())
    project.write("other.py", strategy())
    project.configure(
        Path("trader.toml").read_text().replace('"faulty.py"', '"faulty.py", "other.py"')
    )
    assert "claimed by faulty.py and other.py" in project.run(BARS.day(-1), exits=1).stderr
    assert {row["distribution"] for row in project.json("plugins") if row["error"]} == {
        "faulty.py",
        "other.py",
    }


def test_a_users_plugin_wins_over_a_built_in_which_never_stands_in_for_it(project):
    source = strategy().replace('"faulty"', '"rsi_revert"')
    install(project, source)
    project.configure('live = "rsi"\nplugins = ["faulty.py"]\n[books.rsi]\nstrategy = "rsi_revert"')
    assert project.json("run", "--as-of", BARS.day(-2))["books"][0]["orders"]
    project.write("faulty.py", f"{source}\nraise RuntimeError('no such luck')")
    assert "no such luck" in project.run(BARS.day(-1), exits=2).stderr


def test_what_a_plugin_prints_stays_out_of_the_json(project):
    install(project, "print('hello')\n" + strategy())
    assert project.json("run", "--as-of", BARS.day(-1))["problems"] == []


def test_sound_plugins_pass_with_pandas_columns_and_numbers_in_their_own_words(project):
    study = 'import pandas; return Study({"mean": pandas.Series(close).rolling(20).mean()})'
    explain = 'return "Needs 20 days." if readings["mean"] is None else fmt.price(readings["mean"])'
    decide = f'return Decision("hold", "")\n\n    def explain(self, readings):\n        {explain}'
    install(project, strategy(study, decide))
    assert project.json("check", "faulty")[0]["passed"]


def test_a_key_that_a_plugin_reads_by_itself_is_redacted_too(project):
    project.write(".env", "VENDOR_TOKEN=made-up-vendor-token")
    install(project, section(gather='import os; raise OSError(os.environ["VENDOR_TOKEN"])'))
    assert "OSError: [redacted]" in project.run(BARS.day(-1)).stderr
    assert "made-up-vendor-token" not in project("why", 2, "--json").stdout

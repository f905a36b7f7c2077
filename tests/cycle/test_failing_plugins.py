"""When a plugin fails, daily runs and a backtest fail alike, and only that book pays."""

import importlib
import random
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.project import LLM_BOOK, STAND_IN, prompt_hashes, without_ids
from trader_core import Bars, Decision, History, ModelStrategy, Section, Strategy, Study
from trader_core.common.fair_order import fair_order
from trader_core.testing import Scratch, answer, flat_bars, random_walk

SPAN = ("--from", "2020-01-02", "--to", "2020-01-10")
PLUGIN = """
from trader_core import *

from math import ceil as whole

KNOBS = {{}}
LEVEL = 100

if True:
    def cheap(close):
        return whole(close) + len(KNOBS) <= LEVEL

class Mine({base}):
    name, version = "mine", "1"

    def decide(self, moment):
        return Decision("buy" if cheap(moment.close) else "hold", "Mine.")

    {member}

class Other(Section):
    name, version, samples = "other", "1", ({{}},)

@hookimpl
def trader_strategies():
    return [Mine]
"""


def install(project, member="", base="Strategy"):
    project.prices(A=flat_bars(10))
    project.write("mine.py", PLUGIN.format(base=base, member=member))
    asks = 'model = "m"\nsections = ["prices"]' * (base == "ModelStrategy")
    books = f'{LLM_BOOK}[books.mine]\nstrategy = "mine"\n{asks}'
    project.configure('live = "llm"\nplugins = ["mine.py"]', STAND_IN, books)


@pytest.mark.parametrize(
    ("base", "member", "cause"),
    [
        ("Strategy", "def warmup(self): return 400", "@property"),
        ("Strategy", "warmup = None", "number of bars"),
        ("Strategy", "warmup = 10**12", "number of bars"),
        ("Strategy", "warmup = property(lambda self: 1 / 0)", "ZeroDivisionError"),
        ("ModelStrategy", "def instructions(self): return 1 / 0", "ZeroDivisionError"),
        ("ModelStrategy", "def instructions(self): raise SystemExit(3)", "SystemExit"),
        ("ModelStrategy", "def instructions(self): raise InputError('No file.')", "No file."),
        ("ModelStrategy", "def instructions(self): return None", "not text"),
        ("ModelStrategy", "instructions = lambda s: ''; reply_schema = lambda s: 1 / 0", "Zero"),
    ],
)
def test_a_broken_shadow_is_marked_by_every_command_and_the_rest_go_on(
    project, base, member, cause
):
    install(project, member, base)
    for command in (["run", "--as-of", "2020-01-02"], ["backtest", *SPAN, "--all"]):
        [problem] = project.json(*command, exits=1)["problems"]
        assert (problem["code"], problem["book"]) == ("book_failed", "mine")
        assert cause in problem["message"]
    assert len(project.json("decisions", "--book", "llm")) == 1
    assert len(project.json("decisions", "--journal", "backtest.db")) == 7
    checks = {check["check"]: check for check in project.json("doctor", exits=1)["checks"]}
    assert cause in checks["book mine"]["detail"]


@pytest.mark.parametrize(
    ("old", "new", "is_an_edit"),
    [
        ('"hold"', '"sell"', True),
        ("<= LEVEL", "< LEVEL", True),
        ("LEVEL = 100", "LEVEL = 99", True),
        ("    def decide", '    # A comment.\n\n    "A docstring."\n    def decide', False),
        ("LEVEL = 100", "LEVEL = 100\nKNOBS['level'] = 2", True),
        ("import ceil as whole", "import floor as whole", True),
        ("import ceil as whole", "import (\n    ceil as whole,\n)", False),
        ('"Mine."', "'Mi' 'ne.'", False),
        ('"other", "1"', '"other", "2"', True),
    ],
)
def test_an_edit_without_a_new_version_warns_until_the_version_changes(
    project, old, new, is_an_edit
):
    def warnings(day):
        return [p["code"] for p in project.json("run", "--as-of", day)["problems"]]

    install(project)
    assert warnings("2020-01-02") == []
    code = project.write("mine.py", (project.folder / "mine.py").read_text().replace(old, new))
    assert warnings("2020-01-03") == warnings("2020-01-06") == ["code_changed"] * is_an_edit
    code.write_text(code.read_text().replace('"mine", "1"', '"mine", "2"'))
    assert warnings("2020-01-07") == []
    report = project.json("compare", "--pool")
    assert [edit["date"] for edit in report["code_changes"]] == ["2020-01-03"] * is_an_edit
    assert any("code of mine changed on 2020-01-03" in n for n in report["notes"]) == is_an_edit


def test_a_model_strategy_owns_its_reply_schema(trader):
    schema = {"type": "object", "description": "Mine."}

    class Mine(ModelStrategy):
        name, version = "mine", "1"

        def instructions(self):
            return "Decide."

        def reply_schema(self):
            return schema

    trader.install(Mine)
    trader.bars["A"] = flat_bars(2)
    trader.configure('[books.mine]\nstrategy = "mine"\nmodel = "scripted"\nsections = ["prices"]')
    trader.run()
    assert trader.model.requests[0].schema == trader.why(1)["schema"] == schema


def assert_runs_equal_a_backtest(trader, days, skipped=()):
    for day in days:
        if day not in skipped:
            trader.run(day)
    runs = trader.results
    trader.backtest(days[0], days[-1], skip=skipped)
    backtest = trader.results

    def that_matter(results):
        records = results.records("decisions")
        return without_ids(d for d in records if d["action"] != "hold" or d["fault"])

    assert that_matter(runs) == that_matter(backtest)
    assert without_ids(runs.records("events")) == without_ids(backtest.records("events"))
    assert runs.equity().equals(backtest.equity())
    assert prompt_hashes(runs.path) == prompt_hashes(backtest.path)
    return backtest


def fragile(fewest_bars, highest_close=np.inf, fails_on=()):
    class Fragile(Strategy):
        name, version = "fragile", "1"

        def study(self, bars):
            if len(bars) < fewest_bars:
                raise ValueError(f"only {len(bars)} bars")
            if bars.close.max() > highest_close:
                raise ValueError("too high")
            return Study({"up": bars.close - bars.open})

        def decide(self, moment):
            if moment.day in fails_on:
                raise ValueError("not today")
            return Decision("buy" if moment["up"] > 0 else "sell", "By the bar.")

    return Fragile


def test_a_study_that_needs_twenty_bars_and_an_early_dividend(trader):
    bars = random_walk(45)
    trader.bars["A"] = History(bars, "as_traded", dividends={bars.day(5): 0.5})
    trader.install(fragile(20))
    trader.configure('[books.fragile]\nstrategy = "fragile"')
    results = assert_runs_equal_a_backtest(trader, bars.dates.tolist())
    assert (results.decisions()["fault"].count(), len(results.trades()) > 5) == (19, True)


@pytest.mark.parametrize("symbols", [8, 20])
def test_a_section_that_times_out_for_a_day_is_back_on_the_next(trader, symbols):
    days, over = flat_bars(3).dates.tolist(), threading.Event()
    first_ten = fair_order((f"S{number:02}" for number in range(symbols)), days[1])[:10]

    class Slow(Section):
        name, version, samples = "slow", "1", ({},)

        def gather(self, context):
            if context.as_of.day == days[1] and context.symbol in first_ten:
                over.wait(60)
            return {}

        def render(self, facts):
            return "Here."

    trader.install(Slow)
    trader.bars.update({f"S{number:02}": flat_bars(3) for number in range(symbols)})
    book = LLM_BOOK.replace('"m"', '"scripted"') + 'sections = ["slow"]'
    trader.configure(f"{book}\n[sections.slow]\ntimeout_seconds = 2")
    try:
        assert_runs_equal_a_backtest(trader, days)
    finally:
        over.set()
    shown = ["Here." in request.user for request in trader.model.requests]
    assert shown == 2 * ([True] * symbols + [False] * symbols + [True] * symbols)


@settings(max_examples=12)
@given(st.integers(0, 10**6))
def test_runs_equal_a_backtest_whatever_fails(tmp_path_factory, seed):
    rng = random.Random(seed)
    trader, days = Scratch(tmp_path_factory.mktemp("book")), flat_bars(22).dates.tolist()

    def some_days(count):
        return set(rng.sample(days[:-1], count))

    for number, symbol in enumerate("ABC"):
        bars, split = random_walk(len(days), seed=seed + number), rng.randrange(1, 40)
        scale = np.where(np.arange(len(days)) >= split, 0.5, 1)
        bars = Bars(bars.dates, *(column * scale for column in bars.columns()))[number * 3 :]
        dividends = dict.fromkeys(some_days(2), 0.3)
        trader.bars[symbol] = History(
            bars, "as_traded", dict.fromkeys(days[split:][:1], 2), dividends
        )
    section_fails, model_fails = some_days(5), {f"Last bar: {day}" for day in some_days(3)}

    class Flaky(Section):
        name, version, samples = "flaky", "1", ({},)

        def gather(self, context):
            return {"value": 1 / (context.as_of.day not in section_fails)}

        def render(self, facts):
            return "Here."

    def script(request):
        if any(day in request.user for day in model_fails):
            raise TimeoutError
        return answer(("buy", "hold", "sell")[sum(request.user.encode()) % 3])

    trader.model.script = script
    trader.install(Flaky, fragile(rng.randrange(12), rng.uniform(100, 112), some_days(2)))
    trader.configure(
        "[limits]\nmax_positions = 2\nstop_loss_pct = 3\n"
        f"[budget]\ndaily_calls = {rng.randint(2, 3)}\n"
        f"[sections.flaky]\nrequired = {rng.choice(['true', 'false'])}\n"
        '[books.fragile]\nstrategy = "fragile"\n[books.llm]\nstrategy = "llm"\nmodel = "scripted"\n'
        'sections = ["flaky", "fragile", "position", "limits", "history"]'
    )
    assert_runs_equal_a_backtest(trader, days, some_days(rng.randrange(4)))


def test_a_study_that_fails_on_scattered_days(trader):
    class Moody(fragile(0)):
        def study(self, bars):
            if len(bars) % 5 == 3:
                raise ValueError("not in the mood")
            return super().study(bars)

    trader.bars["A"] = bars = random_walk(60)
    trader.install(Moody)
    trader.configure('[books.moody]\nstrategy = "fragile"')
    assert (
        assert_runs_equal_a_backtest(trader, bars.dates.tolist()).decisions()["fault"].count() == 12
    )


@pytest.mark.parametrize("base", [Strategy, ModelStrategy])
def test_the_live_book_has_its_orders_before_a_shadow_is_studied(trader, base):
    seen = []

    class Nosy(base):
        name, version = "nosy", "1"

        def study(self, bars):
            seen.append([d["outcome"] for d in trader.decisions("llm")])
            return Study({}, entries=bars.close < 0)

    trader.bars["A"] = flat_bars(2)
    trader.model.script = lambda request: answer("buy")
    trader.install(Nosy)
    asks = 'model = "scripted"\nsections = []' * (base is ModelStrategy)
    live = LLM_BOOK.replace('"m"', '"scripted"')
    trader.configure(f'live = "llm"\n{live}[books.nosy]\nstrategy = "nosy"\n{asks}')
    trader.run()
    assert seen == [["pending"]]


@pytest.mark.parametrize(
    "member",
    [
        "def instructions(self): return 1 / 0",
        "def instructions(self): return ''\n    def study(self, b): return Study({}, b.close < 0)",
    ],
)
def test_no_room_in_the_cap_is_kept_for_a_shadow_that_will_not_ask(project, member):
    install(project, member, "ModelStrategy")
    project.prices(B=flat_bars(10), C=flat_bars(10))
    project.configure((project.folder / "trader.toml").read_text(), "[budget]\ndaily_calls = 3")
    project.run("2020-01-02", exits=(0, 1))
    assert [d["fault"] for d in project.json("decisions", "--book", "llm")] == [None] * 3


def test_an_edit_in_another_file_of_the_package_is_noticed(trader, tmp_path, monkeypatch):
    package = tmp_path / "edited_package"
    package.mkdir()
    (package / "levels.py").write_text("LEVEL = 100\n")
    code = PLUGIN.format(base="Strategy", member="").replace(
        "LEVEL = 100", "from .levels import LEVEL"
    )
    (package / "__init__.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    trader.install(importlib.import_module("edited_package").Mine)
    trader.bars["A"] = bars = flat_bars(2)
    trader.configure('[books.mine]\nstrategy = "mine"')
    assert trader.run(bars.day(0)).problems == []
    (package / "levels.py").write_text("LEVEL = 99\n")
    assert [problem.code for problem in trader.run().problems] == ["code_changed"]


@pytest.mark.parametrize("was_edited", [False, True])
def test_cleared_fingerprints_keep_old_marks_add_none_and_catch_the_next_edit(project, was_edited):
    def run(day, old="", new=""):
        project.write("mine.py", (project.folder / "mine.py").read_text().replace(old, new))
        return [problem["code"] for problem in project.json("run", "--as-of", day)["problems"]]

    def marks():
        return [edit["date"] for edit in project.json("compare")["code_changes"]]

    install(project)
    run("2020-01-02")
    run("2020-01-03", "LEVEL = 100", "LEVEL = 99" if was_edited else "LEVEL = 100")
    old_marks = ["2020-01-03"] if was_edited else []
    project.tamper("UPDATE code SET fingerprint = ''")
    assert marks() == old_marks
    assert run("2020-01-06") == run("2020-01-07") == []
    assert marks() == old_marks
    assert run("2020-01-08", "<= LEVEL", "< LEVEL") == ["code_changed"]
    assert marks() == [*old_marks, "2020-01-08"]

"""Reading files, hidden state, chance and hangs: each is named for what it is."""

import csv
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from datetime import date

import pytest

from support.project import LLM_BOOK, STAND_IN
from support.scripts import BUY, fills
from trader_core import Bars, Decision, Feed, Guard, History, NoCoverage, Strategy
from trader_core.testing import check_plugin, make_bars, random_walk

BARS = random_walk(400)
SPAN = ("backtest", "--from", BARS.day(300), "--to", BARS.day(-1))
SOURCE = """
import functools, random, socket, time
import numpy as np
from trader_core import *
SHARED = {{}}
{top}

class Mine(Strategy):
    name, version = "mine", "1"

    def __init__(self, config=None):
        super().__init__(config)
        self.kept, self.count = {{}}, 0
        {start}

    def study(self, bars):
        rises = dict(zip(bars.dates.tolist(), np.diff(bars.close) > 0))
        {study}
        return Study({{}})

    def decide(self, moment):
        return Decision("buy" if {buy} else "sell", "")

trader_strategies = hookimpl(lambda: [Mine])
"""


def install(project, top="", start="", study="", buy="True", keys=""):
    project.prices(A=BARS, B=random_walk(400, seed=1))
    project.write("helpers.py", "STORE = {}")
    project.write("mine.py", SOURCE.format(top=top, start=start, study=study, buy=buy))
    books = f'[books.rsi]\nstrategy = "rsi_revert"\n[books.mine]\nstrategy = "mine"\n{keys}'
    project.configure('plugins = ["mine.py"]', books)


@pytest.mark.parametrize(
    ("code", "parts"),
    [
        ("hidden_state", {"study": "self.kept.update(rises)", "buy": "self.kept.get(moment.day)"}),
        (
            "hidden_state",
            {"study": "global SHARED; SHARED = rises", "buy": "SHARED.get(moment.day)"},
        ),
        (
            "hidden_state",
            {
                "study": "SHARED.update(zip(bars.close.tolist(), rises.values()))",
                "buy": "SHARED.get(moment.close)",
            },
        ),
        ("hidden_state", {"buy": "setattr(self, 'count', self.count + 1) or self.count % 7 == 0"}),
        (
            "hidden_state",
            {
                "start": "self.kept['up'] = {}",
                "study": "self.kept['up'].update(zip(bars.close.tolist(), rises.values()))",
                "buy": "self.kept['up'].get(moment.close)",
            },
        ),
        (
            "hidden_state",
            {
                "top": "import helpers",
                "study": "helpers.STORE.update(zip(bars.close.tolist(), rises.values()))",
                "buy": "helpers.STORE.get(moment.close)",
            },
        ),
        ("chance", {"buy": "len(moment.bars) > 380 and random.random() < 0.5"}),
        ("chance", {"buy": "random.random() < 0.0001"}),
        ("chance", {"buy": "np.random.default_rng().random() < 0.5"}),
        ("chance", {"start": "self.dice = random.Random(1)", "buy": "self.dice.random() < 0.5"}),
        ("chance", {"study": "return Study({'x': np.random.rand(len(bars))})"}),
    ],
)
def test_a_backtest_and_check_name_the_one_true_cause(project, code, parts):
    install(project, **parts)
    report = project.json(*SPAN, exits=1)
    assert [book["name"] for book in report["books"]] == ["rsi"]
    assert [problem["code"] for problem in report["problems"]] == [code]
    [row] = project.json("check", "mine", exits=1)
    failed = [check["check"] for check in row["checks"] if check["passed"] is False]
    assert failed[0] == f"no {code.replace('_', ' ')}"
    assert all(name.startswith("its block") for name in failed[1:])


@pytest.mark.parametrize(
    "parts",
    [
        {"buy": "moment.day.day % 3 and (random.seed(str(moment.day)) or random.random() < 0.5)"},
        {"buy": "SHARED.setdefault(moment.day, moment.day.day % 2)"},
        {"study": "import fractions; open('mine.log', 'a+').close()"},
    ],
)
def test_a_seed_a_cache_a_late_import_and_a_log_are_honest(project, parts):
    install(project, **parts)
    assert project.json(*SPAN)["problems"] == []


def test_a_lesser_flaw_only_warns(project):
    install(project, study="bars.close[20]")
    [problem] = project.json(*SPAN)["problems"]
    assert (problem["code"], problem["fault"]) == ("failed_check", False)


def test_a_guard_that_counts_on_itself_is_refused(trader):
    class Counting(Guard):
        name, version, seen = "counting", "1", 0

        def review(self, moment, decision):
            self.seen += 1
            return decision if self.seen < 40 else Decision("hold", "Enough.")

    with pytest.raises(AssertionError, match="hidden state"):
        check_plugin(Counting)


@pytest.mark.parametrize(
    "parts",
    [
        {"buy": "open('prices/A.csv').read()"},
        {"top": "import pandas", "study": "pandas.read_csv('prices/A.csv')"},
        {"top": "read = functools.cache(lambda: open('prices/A.csv').read())", "buy": "read()"},
        {"start": "self.text = open('prices/A.csv').read()"},
        {"top": "TEXT = open('prices/A.csv').read()"},
    ],
)
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_plugin_that_reads_by_itself_is_unchecked_in_every_report(project, parts):
    install(project, **parts)
    said = "mine is unchecked for look-ahead: mine@1 opens A.csv"
    report = project.json(*SPAN)
    assert [book["unchecked"] for book in report["books"]] == [False, True]
    later = "--journal", "backtest.db", "--from", BARS.day(390)
    assert said in project.json("compare", *later, "--html", "page.html")["notes"][0]
    assert said in (project.folder / "page.html").read_text()
    rows = list(csv.DictReader(project("compare", *later, "--csv").stdout.splitlines()))
    assert rows[1]["unchecked"] == "true"
    assert project.json("check", "mine")[0]["passed"] is None
    assert said in project.run(BARS.day(-1)).stderr


def test_a_shared_cache_hides_no_reader(project):
    top = "read = functools.cache(lambda: open('prices/A.csv').close())"
    heir = "class Heir(Mine): name = 'heir'\ntrader_strategies = hookimpl(lambda: [Mine, Heir])"
    install(project, top=top, buy="read()", keys='[books.heir]\nstrategy = "heir"')
    project.write("mine.py", (project.folder / "mine.py").read_text() + heir)
    assert [book["unchecked"] for book in project.json(*SPAN)["books"]] == [False, True, True]


def test_check_also_tries_a_strategy_on_the_configs_data(project):
    install(project, buy="moment.symbol in 'AB' and random.random() < 0.5")
    assert project.json("check", "mine", exits=1)[0]["checks"][0]["passed"] is False


@pytest.mark.parametrize("warmup", [300, 700])
def test_a_guard_must_ask_for_the_history_that_it_reads(warmup):
    class Year(Guard):
        name, version = "year", "1"

        def review(self, moment, decision):
            closes = moment.market.bars("SPY").close[-700:]
            falls = decision.action == "buy" and closes[-1] < closes[0]
            return Decision("hold", "It has fallen.") if falls else decision

    Year.warmup = warmup
    with pytest.raises(AssertionError, match="warmup") if warmup < 700 else nullcontext():
        check_plugin(Year)


def test_each_folder_has_its_own_helpers(project):
    project.prices(A=BARS)
    for name, buys in (("x", True), ("y", False)):
        source = SOURCE.format(top="import helpers", start="", study="", buy="helpers.BUYS")
        project.write(f"{name}/{name}.py", source.replace('"mine"', f'"{name}"'))
        project.write(f"{name}/helpers.py", f"BUYS = {buys}")
    books = '[books.x]\nstrategy = "x"\n[books.y]\nstrategy = "y"'
    project.configure('plugins = ["x/x.py", "y/y.py"]', books)
    project.run(BARS.day(-1))
    assert [d["action"] for d in project.json("decisions")] == ["buy", "sell"]


def test_a_connection_counts_too(project, model):
    port = model.url.rpartition(":")[2]
    install(project, buy=f"socket.create_connection(('127.0.0.1', {port})).close()")
    assert "mine@1 opens a connection" in project.run(BARS.day(-1)).stderr


@pytest.mark.parametrize(
    "parts",
    [
        {"study": "while True: pass"},
        {"start": "time.sleep(99)"},
        {"study": "while True:\n            try: time.sleep(9)\n            except: pass"},
        {"study": "try: time.sleep(9)\n        except: pass"},
    ],
)
def test_a_strategy_that_hangs_costs_only_its_own_book(project, parts):
    install(project, **parts, keys="timeout_seconds = 0.2")
    config = (project.folder / "trader.toml").read_text()
    project.configure('live = "rsi"' if "start" in parts else 'live = "mine"', config)
    said = (
        "no answer within 0.2 seconds. If it is only slow, raise timeout_seconds in [books.mine]."
    )
    assert said in project.run(date(2021, 7, 8), exits=1).stderr
    assert {decision["book"] for decision in project.json("decisions")} == {"rsi"}
    assert said in project(*SPAN, exits=1).stderr
    assert project.json("trades", "--book", "rsi", "--journal", "backtest.db")


def test_guards_go_on_after_a_hang_also_outside_the_main_thread(trader):
    class Sleepy(Strategy):
        name, version = "sleepy", "1"

        def decide(self, moment):
            time.sleep(2 * bool(moment.position))
            return BUY

    trader.install(Sleepy)
    trader.bars["A"] = bars = make_bars([100, 130, 130])
    trader.configure('[books.a]\nstrategy = "sleepy"\ntimeout_seconds = 0.2\n[guards.take_profit]')
    with ThreadPoolExecutor(1) as pool:
        cycles = list(pool.map(trader.run, bars.dates.tolist()))
    assert [problem.code for problem in cycles[1].problems] == ["book_failed"]
    assert [side for _, side, _, _ in fills(trader)] == ["buy", "sell"]


def test_a_slow_plugin_has_its_limit_for_each_call_and_the_limit_can_be_raised(project):
    install(project, study="time.sleep(0.3 if not SHARED else 0.002); SHARED['warm'] = True")
    assert "If it is only slow, raise that limit" in " ".join(
        project("check", "mine", "--timeout", 0.1, exits=1).stdout.split()
    )
    assert project.json("check", "mine", "--timeout", 0.6)[0]["passed"]


def test_a_single_file_imports_the_modules_beside_it_and_sees_their_edits(project):
    install(project, top="from helpers import BUYS", buy="BUYS and __import__('later').YES")
    project.write("later.py", "YES = True")
    for day, buys in ((-2, 0), (-1, 1)):
        project.write("helpers.py", f"BUYS = {buys}")
        project.run(BARS.day(day))
    actions = [d["action"] for d in project.json("decisions", "--book", "mine", "--symbol", "A")]
    assert actions == ["sell", "buy"]


def test_a_feed_whose_data_ended_long_ago_is_still_checked():
    class Swapped(Feed):
        name, version = "swapped", "1"

        def bars(self, symbol, start):
            if symbol != "AAPL" or start > BARS.day(-1):
                raise NoCoverage
            return History(
                Bars(BARS.dates, BARS.open, BARS.low, BARS.high, BARS.close, BARS.volume),
                "adjusted",
            )

    with pytest.raises(AssertionError, match="bars are sound"):
        check_plugin(Swapped)


@pytest.mark.parametrize(("symbol", "passed"), [("A", False), ("NOWHERE", None)])
def test_a_section_with_nothing_for_made_up_data_gets_the_configs_or_is_not_tested(
    project, symbol, passed
):
    project.prices(A=BARS)
    project.write(
        "mine.py",
        f"""
        from trader_core import *

        class Mine(Section):
            name, version, samples = "mine", "1", ({{"value": 1}},)

            def gather(self, context):
                return {{"valeu": 2}} if context.symbol == "{symbol}" else None

            def render(self, facts):
                return fmt.number(facts["value"])

        trader_sections = hookimpl(lambda: [Mine])
        """,
    )
    project.configure('plugins = ["mine.py"]', STAND_IN, LLM_BOOK)
    assert project.json("check", "mine", exits=(0, 1))[0]["passed"] is passed
    shown = project("check", exits=(0, 1)).stdout
    assert ("partly  section mine (mine.py)\n- facts survive JSON: not tested" in shown) != (
        passed is False
    )


class ByItsTable(Strategy):
    name, version = "by_its_table", "1"

    def decide(self, moment):
        rows = moment.market.table("facts", moment.symbol)
        return Decision("buy" if rows and rows[-1]["eps"] > 0 else "hold", "")


def test_a_strategy_that_gets_no_rows_of_its_table_is_not_tested():
    for tables in (None, {"facts": [{"symbol": "OTHER", "known_at": "2020-06-01", "eps": 1}]}):
        with pytest.warns(UserWarning, match="not tested: it reads the table 'facts'"):
            check_plugin(ByItsTable, tables=tables)


@pytest.mark.filterwarnings("error")
def test_a_strategy_is_tested_on_the_rows_that_it_is_given():
    check_plugin(ByItsTable, tables={"facts": [{"known_at": "2020-06-01", "eps": 1}]})
    with pytest.raises(AssertionError, match="KeyError"):
        check_plugin(ByItsTable, tables={"facts": [{"known_at": "2020-06-01", "EPS": 1}]})


@pytest.mark.parametrize(("symbol", "passed"), [("A", True), ("OTHER", None)])
def test_the_command_tries_a_strategy_on_the_configs_table(project, symbol, passed):
    install(project, buy='moment.market.table("facts", moment.symbol)')
    project.write("facts.csv", f"symbol,known_at\n{symbol},2020-06-01\n")
    config = project.folder / "trader.toml"
    config.write_text(config.read_text() + 'tables.facts = "facts.csv"')
    assert project.json("check", "mine")[0]["passed"] is passed


@pytest.mark.parametrize(
    "ask", [lambda f: f.news()[0].headlines, lambda f: f.analyst(), lambda f: f.earnings()]
)
def test_a_strategy_that_acts_only_on_a_feed_is_tested(ask):
    class ByChance(Strategy):
        name, version = "by_chance", "1"

        def decide(self, moment):
            with suppress(NoCoverage):
                if ask(moment.feeds):
                    return Decision("buy", "", random.random())
            return Decision("hold", "")

    with pytest.raises(AssertionError, match="depends on chance"):
        check_plugin(ByChance)


def test_the_fixture_reads_a_known_at_that_is_text(trader):
    trader.bars["A"] = BARS[:5]
    trader.tables["facts"] = [{"symbol": "A", "known_at": "2020-01-03", "eps": 1}]
    trader.install(ByItsTable)
    trader.configure('[books.a]\nstrategy = "by_its_table"')
    trader.backtest()
    assert next(d["date"] for d in trader.decisions() if d["action"] == "buy") == "2020-01-06"

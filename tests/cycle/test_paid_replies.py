"""A reply is paid for once, and a backtest's results are replaced only by whole ones."""

import threading
import time
from collections import Counter
from decimal import Decimal

import pytest

from support.http import Fault
from support.model_server import day_of, symbol_of
from support.project import FILES, LLM_BOOK
from trader_core.testing import answer, flat_bars, random_walk

DAYS = [str(day) for day in flat_bars(9).dates]
SPAN = ("backtest", "--from", DAYS[0], "--to", DAYS[7])
BACKTEST, IN_BACKTEST = (*SPAN, "--book", "llm"), ("--journal", "backtest.db")
RULE = '[books.rsi]\nstrategy = "rsi_revert"\n'


def book(name):
    return LLM_BOOK.replace("books.llm", f"books.{name}")


@pytest.fixture(autouse=True)
def _three_symbols(project, model):
    project.prices(**{symbol: flat_bars(9) for symbol in "ABC"})
    project.configure(model.table(), LLM_BOOK, RULE)


def test_a_backtest_asks_first_stops_at_the_cap_and_resumes(project, model):
    assert "up to 24 calls, cost about $" in project(*BACKTEST, input="n\n", exits=2).stderr
    assert not model.requests
    assert not list(project.folder.glob("*.db"))
    assert "--max-cost" in project(*BACKTEST, "--max-cost", "0.015", input="y\n", exits=1).stderr
    stub = project.json("compare", *IN_BACKTEST, exits=1)
    assert Decimal("0.01") < Decimal(stub["books"][0]["model_cost"]) <= Decimal("0.015")
    assert f"Unfinished, to {stub['to']}" in project("compare", *IN_BACKTEST, exits=1).stdout
    assert "Unfinished" in project("export", "equity", *IN_BACKTEST, exits=1).stderr
    [report] = project.json(*BACKTEST, "--yes")["books"]
    project(*BACKTEST)
    assert len(model.requests) == 24
    assert (report["faulted"], report["hindsight"][0]["days"]) == (0, "before")


@pytest.mark.parametrize("prices", ["", "input_price = 0\noutput_price = 0"])
def test_only_what_is_new_is_asked_and_estimated(project, model, prices):
    model.script = lambda user: answer("buy")
    project.configure(model.table(extra=prices), LLM_BOOK, RULE, book("twin"))
    project(*BACKTEST, "--yes")
    assert [row["name"] for row in project.json(*SPAN)["books"]] == ["rsi"]
    longer = ("backtest", "--from", DAYS[0], "--to", DAYS[8], "--yes")
    assert "llm (m): up to 3 calls" in project(*longer, "--book", "llm").stderr
    assert len(model.requests) == 27
    [estimate] = project(*longer, "--all").stderr.split("Estimate")[1:]
    assert "twin (m): up to 27 calls" in estimate
    assert set(Counter(model.prompts).values()) == {2}
    (project.folder / "backtest.db").unlink()
    assert project(*longer, "--all").stderr == ""
    assert project.json("verify", *IN_BACKTEST)["rebuilt"] == len(model.requests) == 54


def test_one_question_covers_all_the_books_that_need_calls(project, model):
    project.configure(model.table(), LLM_BOOK, book("twin"))
    assert project(*SPAN, "--all", input="y\n").stderr.count("up to 24 calls") == 2
    project.configure("[limits]\nmax_positions = 2", model.table(), LLM_BOOK, book("twin"))
    assert project(*SPAN, "--all", input="y\n").stderr.count("up to 24 calls") == 2


def test_fresh_asks_again_and_its_replies_are_the_ones_that_stay(project, model):
    project(*BACKTEST, "--yes")
    model.script = lambda user: answer("hold", reason="Second thoughts.")
    assert "up to 24 calls" in project(*BACKTEST, "--fresh", "--yes").stderr
    project(*BACKTEST)
    assert {d["reason"] for d in project.json("decisions", *IN_BACKTEST)} == {"Second thoughts."}
    assert len(model.requests) == 48


def test_another_model_is_asked_anew_and_another_price_is_not(project, model):
    project(*BACKTEST, "--yes")
    project.configure(model.table(extra="input_price = 1\noutput_price = 1"), LLM_BOOK)
    project(*BACKTEST)
    project.configure(model.table(model="claude-haiku-5-5"), LLM_BOOK)
    assert "up to 24 calls" in project(*BACKTEST, exits=2).stderr


def test_the_replays_of_a_backtest_outlive_it(project, model):
    replay = ("replay", "--without", "prices", *IN_BACKTEST)
    project(*BACKTEST, "--yes")
    assert project.json(*replay, "--yes")["new_calls"] == 48
    project(*BACKTEST)
    assert project.json(*replay)["new_calls"] == 0


def test_a_resume_after_failed_calls_owns_up_to_its_cost_and_equals_a_clean_run(project, model):
    model.script = lambda user: answer("buy")
    project.configure("[budget]\ndaily_calls = 3", model.table(), LLM_BOOK)
    model.fail(Fault(400), times=1)
    project(*BACKTEST, "--yes", exits=1)
    assert "up to 22 calls" in project(*BACKTEST, exits=2).stderr
    project(*BACKTEST, "--yes")
    assert {trade["date"] for trade in project.json("trades", *IN_BACKTEST)} == {DAYS[1]}


def test_a_changed_prompt_is_not_paid_for_unasked(project, model):
    config = FILES.replace("[data]", '[data]\nearnings = "files"') + 'earnings = "earnings.csv"'
    project.write("earnings.csv", "symbol,date\nA,2020-02-03")
    project.configure(model.table(), LLM_BOOK, config)
    project(*BACKTEST, "--yes")
    finished = (project.folder / "backtest.db").read_bytes()
    project.write("earnings.csv", "symbol,date\nA,2020-02-04")
    assert "Estimate" in project(*BACKTEST, exits=2).stderr
    assert (len(model.requests), (project.folder / "backtest.db").read_bytes()) == (24, finished)


def kill_on(day, project, model, *options):
    process = project.spawn(*BACKTEST, "--yes", *options)
    model.fault = lambda request: (
        Fault(then=process.kill) if day_of(request.json["messages"][-1]["content"]) == day else None
    )
    process.communicate()
    model.fault = None


def test_a_killed_backtest_is_unfinished_and_a_killed_repeat_loses_nothing(project, model):
    kill_on(DAYS[4], project, model)
    assert f"Unfinished, to {DAYS[4]}" in project("compare", *IN_BACKTEST, exits=1).stdout
    assert "up to 12 calls" in project(*BACKTEST, "--yes").stderr
    finished = project.json("compare", *IN_BACKTEST)
    kill_on(DAYS[4], project, model, "--fresh")
    assert project.json("compare", *IN_BACKTEST) == finished
    cut_short = project(*BACKTEST, "--fresh", "--max-cost", "0.01", "--yes", exits=1)
    assert "Unfinished" in cut_short.stdout
    assert "keeps its earlier, finished results" in cut_short.stderr
    assert project.json("compare", *IN_BACKTEST) == finished


def test_a_kill_between_two_saves_leaves_most_days_and_every_reply(project, model):
    kill_on(DAYS[7], project, model)
    assert f"Unfinished, to {DAYS[6]}" in project("compare", *IN_BACKTEST, exits=1).stdout
    assert "up to 3 calls" in project(*BACKTEST, "--yes").stderr


@pytest.mark.parametrize(
    ("budget", "served"), [("daily_calls = 50", 16), ("daily_calls = 300\ndaily_cost = 25", 8)]
)
def test_under_the_daily_cap_equal_books_go_short_on_the_same_symbols(
    project, model, budget, served
):
    project.prices(**{f"S{number:02}": random_walk(9, seed=number) for number in range(17)})
    model.script = lambda user: answer("buy" if symbol_of(user) in ("B", "S03") else "hold")
    a_dollar_a_call = model.table(extra="input_price = 0\noutput_price = 20000\nmax_tokens = 50")
    table = a_dollar_a_call if "cost" in budget else model.table()
    project.configure(f'live = "llm"\n[budget]\n{budget}', table, LLM_BOOK, book("b"), book("c"))
    project.run(*DAYS[:3], exits=1)
    for _ in range(2):  # The repeat has only stored replies.
        project("backtest", "--from", DAYS[0], "--to", DAYS[2], "--all", "--yes", exits=1)

    for journal in ((), IN_BACKTEST):
        decisions = project.json("decisions", *journal)
        asked = Counter((d["date"], d["symbol"]) for d in decisions if not d["fault"])
        assert (len(asked), set(asked.values())) == (3 * served, {3})
        assert "daily_calls" in " ".join(project.json("compare", *journal)["notes"])
    assert len(model.requests) == 2 * 9 * served


def test_dry_runs_count_against_the_cap_and_a_run_reuses_their_replies(project, model):
    project.configure("[budget]\ndaily_calls = 4", model.table(), LLM_BOOK)
    for options in (["--dry-run"], ["--dry-run"], [], []):
        project("run", "--as-of", DAYS[0], *options)
    assert len(model.requests) == 3

    project("run", "--as-of", DAYS[1], "--dry-run")
    project.configure("[budget]\ndaily_calls = 4", model.table(), LLM_BOOK + 'guidance = "New."')
    project("run", "--as-of", DAYS[1], "--dry-run", exits=1)
    assert "cap" in project.run(DAYS[1], exits=1).stderr
    assert len(model.requests) == 7


def test_a_fresh_backtest_that_was_cut_short_goes_on_and_pays_once(project, model):
    project(*BACKTEST, "--yes")
    model.script = lambda user: answer("hold", reason="Second thoughts.")
    project(*BACKTEST, "--fresh", "--yes", "--max-cost", "0.015", exits=1)
    project(*BACKTEST, "--fresh", "--yes")
    assert {d["reason"] for d in project.json("decisions", *IN_BACKTEST)} == {"Second thoughts."}
    assert len(model.requests) == 48
    assert "up to 24 calls" in project(*BACKTEST, "--fresh", exits=2).stderr


def test_no_room_is_kept_for_replies_that_a_dry_run_has_paid_for(project, model):
    project.configure("[budget]\ndaily_calls = 8", model.table(), LLM_BOOK, book("twin"))
    project("run", "--as-of", DAYS[0], "--dry-run")
    project.prices(C=flat_bars(9, 50))
    project.run(DAYS[0])
    assert len(model.requests) == 8


def test_halt_works_while_a_run_waits_for_a_model_after_reusing_a_reply(project, model):
    project("run", "--as-of", DAYS[0], "--dry-run")
    project.prices(A=flat_bars(9, 50))
    asked, release = threading.Event(), threading.Event()
    model.script = lambda user: asked.set() or (release.wait(60) and answer("hold"))
    run = project.spawn("run", "--as-of", DAYS[0])
    try:
        assert asked.wait(60)
        time.sleep(0.2)  # The run goes on to the stored replies meanwhile.
        project("halt")
    finally:
        release.set()
        run.communicate()
    assert (run.returncode, bool(project.json("status")["halted"])) == (0, True)


def test_a_damaged_store_stops_a_backtest_and_no_run(project, model):
    project.write("replies.db", "\0" * 9000)
    assert "replies.db is damaged" in project(*BACKTEST, "--yes", exits=2).stderr
    assert "Warning: The reply store" in project.run(DAYS[0]).stderr
    assert len(model.requests) == 3


REMOTE = """
from trader_core import *
from trader_core.testing import random_walk

class Remote(Feed):
    name, version, remote = "remote", "1", True

    def bars(self, symbol, start):
        bars = random_walk(900)
        return History(bars[bars.dates.astype(object) >= start], "as_traded")

class Age(Section):
    name, version, samples = "age", "1", ({"bars": 1},)

    def gather(self, context):
        return {"bars": len(context.bars)}

    def render(self, facts):
        return fmt.count(facts["bars"])

trader_feeds, trader_sections = hookimpl(lambda: [Remote]), hookimpl(lambda: [Age])
"""


def test_a_rule_that_needs_more_history_changes_no_prompt(project, model):
    project.write("remote.py", REMOTE)
    project.configure(
        'plugins = ["remote.py"]\n[universe]\nsymbols = ["A"]\n[data]\nbars = "remote"',
        model.table(),
        LLM_BOOK + 'sections = ["age"]\n[books.slow]\nstrategy = "turtle"\nentry_period = 600',
    )
    for books in (["--book", "llm"], ["--all"], ["--book", "llm"]):
        project("backtest", "--from", "2023-06-01", "--to", "2023-06-02", "--yes", *books)
    assert len(model.requests) == 2

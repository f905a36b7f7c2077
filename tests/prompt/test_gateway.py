"""The one way to a model: what it reuses, how it waits, and how it shares the day's cap."""

import csv
import random
import threading
import time
from decimal import Decimal

import numpy as np
import pytest

from support.http import Fault
from support.project import LLM_BOOK, without_ids
from trader_core import Model, ModelStrategy, RateLimited, Reply, Study
from trader_core.research import open_journal
from trader_core.testing import answer, flat_bars

DAYS = [str(day) for day in flat_bars(4).dates]
SPAN = ("backtest", "--from", DAYS[0], "--to", DAYS[2])
IN_BACKTEST = ("--journal", "backtest.db")


def book(name, extra="", model="m"):
    return f'[books.{name}]\nstrategy = "llm"\nmodel = "{model}"\n{extra}\n'


@pytest.fixture
def numbered(project, model):
    """Each reply's reason is its number, so a test can tell which book got which."""
    project.prices(A=flat_bars(4), B=flat_bars(4))
    numbers = iter(range(10_000))
    model.script = lambda user: answer("hold", reason=f"Reply {next(numbers)}.")


def reasons(project, name):
    decisions = project.json("decisions", "--book", name, *IN_BACKTEST)
    return [decision["reason"] for decision in without_ids(decisions)]


NO_HISTORY = 'sections = ["prices"]'
OTHER_PROMPT = 'sections = ["prices", "position"]'


@pytest.mark.usefixtures("numbered")
@pytest.mark.parametrize(
    ("before", "after", "renamed"),
    [
        ({"a": ""}, {"z": ""}, {"a": "z"}),
        ({"a": "", "b": ""}, {"x": "", "y": ""}, {"a": "x", "b": "y"}),
        ({"a": "", "b": ""}, {"a": "", "y": ""}, {"a": "a", "b": "y"}),
        ({"a": "", "b": ""}, {"x": "", "b": ""}, {"a": "x", "b": "b"}),
        ({"a": "", "b": ""}, {"b": "", "a": ""}, {"a": "a", "b": "b"}),
        (
            {"a": NO_HISTORY, "b": OTHER_PROMPT},
            {"a": OTHER_PROMPT, "b": NO_HISTORY},
            {"a": "b", "b": "a"},
        ),
    ],
    ids=["one", "both twins", "second twin", "first twin", "reordered", "swapped"],
)
def test_a_renamed_book_pays_nothing_and_keeps_its_replies(project, model, before, after, renamed):
    project.configure(model.table(), *(book(name, extra) for name, extra in before.items()))
    project(*SPAN, "--all", "--yes")
    got = {renamed[name]: reasons(project, name) for name in before}
    paid = len(model.requests)
    project.configure(model.table(), *(book(name, extra) for name, extra in after.items()))
    for _ in range(2):
        project(*SPAN, "--all")
        assert {name: reasons(project, name) for name in after} == got
    assert len(model.requests) == paid == 6 * len(before)


@pytest.mark.usefixtures("numbered")
def test_a_new_book_under_the_old_name_takes_nothing_from_the_renamed_one(project, model):
    project.configure(model.table(), book("a"))
    project(*SPAN, "--all", "--yes")
    got = reasons(project, "a")
    project.configure(model.table(), book("a", "limits.stop_loss_pct = 3"), book("old"))
    assert "old" not in project(*SPAN, "--book", "old").stderr
    assert (reasons(project, "old"), len(model.requests)) == (got, 6)


@pytest.mark.usefixtures("numbered")
@pytest.mark.parametrize("first", [True, False], ids=["placed first", "placed last"])
@pytest.mark.parametrize("books", [["--all"], ["--book", "twin"]], ids=["together", "alone"])
@pytest.mark.parametrize("table", ["m", "same_settings"])
def test_a_book_that_asks_the_very_same_gets_replies_of_its_own(
    project, model, first, books, table
):
    tables = model.table(), model.table("same_settings")
    project.configure(*tables, book("a"))
    project(*SPAN, "--all", "--yes")
    got = reasons(project, "a")
    both = [book("twin", model=table), book("a")]
    project.configure(*tables, *(both if first else reversed(both)))
    project(*SPAN, *books, "--yes")
    project(*SPAN, "--all")
    assert reasons(project, "a") == got
    assert set(reasons(project, "twin")).isdisjoint(got)
    assert len(model.requests) == 12


@pytest.mark.usefixtures("numbered")
def test_a_renamed_books_replays_and_dry_runs_are_not_paid_for_again(project, model):
    replay = ("replay", "--without", "prices", *IN_BACKTEST)
    project.configure(model.table(), book("a"))
    project(*SPAN, "--all", "--yes")
    project(*replay, "--yes")
    project("run", "--as-of", DAYS[0], "--dry-run")
    paid = len(model.requests)
    project.configure(model.table(), book("z"))
    project(*SPAN, "--all")
    assert project.json(*replay)["new_calls"] == 0
    project.run(DAYS[0])
    assert len(model.requests) == paid


@pytest.mark.parametrize(("provider", "says_how_long"), [("anthropic", True), ("openai", False)])
def test_waiting_for_a_rate_limit_is_no_part_of_a_calls_timeout(
    project, model, provider, says_how_long
):
    """The server opens later than any call would have timed out, and then takes five at a time."""
    project.prices(**{f"S{number}": flat_bars(4) for number in range(12)})
    window, timeout, served, lock = 1.0, 4, [], threading.Lock()

    def limit(request):
        with lock:
            now = time.monotonic()
            served[:] = served or [now + timeout] * 5
            if (wait := served[-5] + window - now) <= 0:
                return served.append(now)
        headers = (("Retry-After", f"{wait:.3f}"),) if says_how_long else ()
        return Fault(429, {"error": {"message": "slow down"}}, headers=headers)

    model.fault = limit
    project.configure(
        model.table(provider=provider, extra=f"timeout_seconds = {timeout}"), LLM_BOOK
    )
    assert "Slowing down for [models.m]: HTTP 429" in project.run(DAYS[0]).stderr
    assert [decision["fault"] for decision in project.json("decisions")] == [None] * 12


class Limited(Model):
    name, version = "limited", "1"

    def ask(self, request):
        if self.refuses(request):
            raise RateLimited("too fast", retry_after=0.01)
        return Reply(answer("buy"))


def run_limited(trader, refuses, settings):
    trader.bars.update({symbol: flat_bars(2) for symbol in "ABCDEF"})
    trader.install(type("Limited", (Limited,), {"refuses": staticmethod(refuses)}))
    trader.configure(f'[models.m]\nprovider = "limited"\nmodel = "x"\n{settings}\n{LLM_BOOK}')
    trader.run()
    return {decision["symbol"]: decision for decision in trader.decisions("llm")}


def test_a_plugins_rate_limit_is_waited_for_too(trader):
    tried = set()

    def the_first_time(request):
        is_new = request.user not in tried
        tried.add(request.user)
        return is_new

    decisions = run_limited(trader, the_first_time, "")
    assert [decision["action"] for decision in decisions.values()] == ["buy"] * 6


@pytest.mark.parametrize("concurrency", [1, 3])
def test_waiting_ends_when_no_call_is_answered_and_opens_nothing(trader, concurrency):
    settings = f"max_wait_seconds = 0.5\nconcurrency = {concurrency}"
    decisions = run_limited(trader, lambda request: True, settings)
    assert {decision["action"] for decision in decisions.values()} == {"hold"}
    assert "too fast" in decisions["A"]["reason"]
    assert "max_wait_seconds in [models.m]" in decisions["A"]["reason"]
    assert decisions["F"]["reason"].startswith("Not asked: the model's service kept turning")


def test_one_prompt_that_is_always_refused_costs_no_other(trader):
    settings = "max_wait_seconds = 0.5\nconcurrency = 1"
    decisions = run_limited(trader, lambda request: "Symbol: A" in request.user, settings)
    assert [decision["action"] for decision in decisions.values()] == ["hold"] + ["buy"] * 5


@pytest.mark.parametrize("answered_first", [0, 2])
def test_while_one_model_is_silent_all_the_others_are_asked(trader, answered_first):
    """So models that all hang cost one timeout, also if the first has answered some calls."""
    trader.bars.update({symbol: flat_bars(2) for symbol in "ABC"})
    all_are_out, seen = threading.Event(), []

    def script(request):
        seen.append(request)
        if len(seen) == 12:
            all_are_out.set()
        if len(seen) > answered_first and not all_are_out.wait(25):
            raise TimeoutError
        return answer("hold")

    trader.model.script = script
    tables = "".join(f'[models.{name}]\nprovider = "scripted"\n' for name in "wxyz")
    trader.configure('live = "w"\n' + tables + "".join(book(name, model=name) for name in "wxyz"))
    assert trader.run().problems == []
    assert len(seen) == 12


class Picky(ModelStrategy):
    """Asks only about the symbols whose price is in `prices`."""

    name, version = "picky", "1"

    class Config(ModelStrategy.Config):
        prices: tuple[int, ...]

    def instructions(self):
        return "Decide."

    def study(self, bars):
        wanted = np.isin(bars.close, self.config.prices)
        return Study({}, entries=wanted, exits=wanted)


@pytest.mark.parametrize("seed", range(12))
def test_the_cap_is_never_passed_nor_wasted_and_serves_a_symbol_in_all_books_or_none(trader, seed):
    chance = random.Random(seed)
    prices = {f"S{number}": 10 + number for number in range(8)}
    wants = {name: chance.sample(sorted(prices), chance.randint(1, 8)) for name in "abc"}
    cap = chance.randint(0, sum(map(len, wants.values())) + 1)
    trader.bars.update({symbol: flat_bars(2, price) for symbol, price in prices.items()})
    trader.install(Picky)
    trader.configure(
        f'live = "a"\n[budget]\ndaily_calls = {cap}\n'
        + "".join(
            f'[books.{name}]\nstrategy = "picky"\nmodel = "scripted"\nsections = ["prices"]\n'
            f"prices = {[prices[symbol] for symbol in symbols]}\n"
            for name, symbols in wants.items()
        )
    )
    trader.run()

    left, expected = cap, set()
    for symbol in sorted(prices):
        left -= sum(symbol in symbols for symbols in wants.values())
        if left >= 0:
            expected.add(symbol)
    for name, symbols in wants.items():
        refused = {d["symbol"] for d in trader.decisions(name) if d["fault"] == "spending_cap"}
        assert refused == set(symbols) - expected
    assert len(trader.model.requests) == sum(len(expected & set(one)) for one in wants.values())


def time_out_on(symbol):
    def script(request):
        if f"Symbol: {symbol}" in request.user:
            raise TimeoutError
        return Reply(answer("hold"), input_tokens=1_000_000, output_tokens=0)

    return script


@pytest.mark.parametrize(("price", "unpriced"), [(1, 2), (0, 0)])
def test_a_call_that_timed_out_may_have_been_billed(trader, price, unpriced):
    trader.bars.update({symbol: flat_bars(2) for symbol in "AB"})
    trader.model.script = time_out_on("A")
    table = f'[models.m]\nprovider = "scripted"\ninput_price = {price}\noutput_price = 0\n'
    trader.configure(table + LLM_BOOK)
    trader.run()
    trader.run()  # This asks about A again, and reuses the reply about B.
    [figures] = trader.results.report()["books"]
    assert (Decimal(figures["model_cost"]), figures["unpriced_calls"]) == (price, unpriced)


def test_a_cost_with_such_calls_reads_at_least_wherever_it_shows(project, model):
    project.prices(A=flat_bars(4))
    project.configure(model.table(), LLM_BOOK)
    project.run(DAYS[0])
    assert "at least" not in project("compare", "--detail").stdout
    project.configure(model.table(extra="timeout_seconds = 0.2"), LLM_BOOK)
    model.fail(Fault(hang=True))
    project.run(DAYS[1], exits=1)
    assert "at least $0.00" in " ".join(project("compare", "--detail").stdout.split())
    assert "1 call got no reply" in " ".join(project.json("compare")["notes"])
    row = next(csv.DictReader(project("compare", "--csv").stdout.splitlines()))
    assert row["unpriced_calls"] == "1"
    assert open_journal(project.journal).compare()["unpriced_calls"]["llm"] == 1
    replay = project("replay", "--without", "news", "--yes", exits=1).stdout
    assert "costing at least 0.0000" in replay


@pytest.mark.usefixtures("numbered")
def test_an_edit_that_changes_no_prompt_gives_no_reply_away(project, model):
    project.configure(model.table(), book("a"))
    project(*SPAN, "--all", "--yes")
    got = reasons(project, "a")
    project.configure(
        model.table(extra="concurrency = 4"), book("b", "timeout_seconds = 9"), book("a")
    )
    project(*SPAN, "--all", "--yes")
    assert (reasons(project, "a"), len(model.requests)) == (got, 12)


@pytest.mark.usefixtures("numbered")
def test_inherited_replies_stay_with_their_heir(project, model):
    for books in (["a"], ["b"]):
        project.configure(model.table(), *map(book, books))
        project(*SPAN, "--all", "--yes")
    inherited = reasons(project, "b")
    project.configure(model.table(), book("twin"), book("b"))
    project(*SPAN, "--all", "--yes")
    assert (reasons(project, "b"), len(model.requests)) == (inherited, 12)
    project(*SPAN, "--book", "b", "--fresh", "--yes")
    fresh = reasons(project, "b")
    project.configure(model.table(), book("twin"), book("c"))
    project(*SPAN, "--all")
    assert reasons(project, "c") == fresh != inherited


def test_waiting_is_not_given_up_while_a_call_that_was_taken_may_still_be_answered(trader):
    """The first call is in flight until well after the others' allowance has run out."""
    refused, answered = threading.Event(), threading.Event()

    def until_the_first_is_answered(request):
        if "Symbol: A" not in request.user:
            refused.set()
            return not answered.is_set()
        refused.wait(30)
        time.sleep(1.5)
        answered.set()
        return False

    decisions = run_limited(trader, until_the_first_is_answered, "max_wait_seconds = 0.5")
    assert [decision["action"] for decision in decisions.values()] == ["buy"] * 6


def slow_first_model(trader, budget, settings="", output_tokens=0):
    """Two books, of which the first's model waits a while for the second's to be asked."""
    other_is_asked = threading.Event()

    def script(request):
        if "Second." in request.system:
            other_is_asked.set()
        other_is_asked.wait(1)
        return Reply(answer("hold"), input_tokens=0, output_tokens=output_tokens)

    trader.model.script = script
    table = f'provider = "scripted"\ntimeout_seconds = 9\n{settings}\n'
    books = book("first", model="x") + book("second", 'guidance = "Second."', model="y")
    return f'live = "first"\n[budget]\n{budget}\n[models.x]\n{table}[models.y]\n{table}{books}'


def test_calls_that_go_ahead_keep_to_the_cap_on_cost_and_leave_it_fair(trader):
    trader.bars.update({f"S{number:02}": flat_bars(2) for number in range(24)})
    a_dollar_a_call = "input_price = 0\noutput_price = 250\nmax_tokens = 4000"
    trader.configure(slow_first_model(trader, "daily_cost = 20", a_dollar_a_call, 4000))
    trader.run()
    served = [sum(not d["fault"] for d in trader.decisions(name)) for name in ("first", "second")]
    assert served == [10, 10]


def test_calls_that_go_ahead_keep_to_the_cap_after_a_dry_run_with_other_prompts(project, model):
    def configure(limit):
        tables = (model.table(name, extra="timeout_seconds = 9") for name in "mn")
        top = f'live = "a"\n[budget]\ndaily_calls = 8\n[limits]\nmax_positions = {limit}'
        project.configure(top, *tables, book("a"), book("b", model="n"))

    project.prices(**{symbol: flat_bars(4) for symbol in "ABC"})
    configure(2)
    project("run", "--as-of", DAYS[0], "--dry-run")
    configure(3)
    model.script = lambda user: time.sleep(1) or answer("hold")
    project.run(DAYS[0], exits=1)
    assert len(model.requests) == 8


def test_portfolios_on_one_silent_model_are_all_asked_at_once(trader):
    trader.bars["A"] = flat_bars(2)
    together = threading.Barrier(3, timeout=30)
    trader.model.script = lambda request: (together.wait(), '{"decisions": []}')[1]
    table = 'strategy = "llm_portfolio"\nmodel = "scripted"\n'
    trader.configure("".join(f"[books.{name}]\n{table}" for name in "abc"))
    assert trader.run().problems == []


def test_a_second_try_that_times_out_leaves_the_cost_a_lower_bound(trader):
    def script(request):
        if len(trader.model.requests) > 1:
            raise TimeoutError
        return Reply("{", "schema_enforcement_failed", input_tokens=1_000_000, output_tokens=0)

    trader.bars["A"] = flat_bars(2)
    trader.model.script = script
    trader.configure(
        '[models.m]\nprovider = "scripted"\ninput_price = 1\noutput_price = 0\n' + LLM_BOOK
    )
    trader.run()
    [figures] = trader.results.report()["books"]
    assert (Decimal(figures["model_cost"]), figures["unpriced_calls"]) == (1, 1)


def test_calls_that_timed_out_count_against_the_cost_cap_of_a_repeated_run(trader):
    trader.bars["A"] = flat_bars(2)
    trader.model.script = time_out_on("A")
    a_dollar_a_call = "input_price = 0\noutput_price = 20000\nmax_tokens = 50"
    table = f'[models.m]\nprovider = "scripted"\n{a_dollar_a_call}\n'
    trader.configure(f"[budget]\ndaily_cost = 2\n{table}{LLM_BOOK}")
    for _ in range(4):
        trader.run()
    assert [d["fault"] for d in trader.decisions()] == ["timeout"] * 2 + ["spending_cap"] * 2


def test_a_timed_out_call_counts_at_the_price_of_its_own_model(trader):
    def script(request):
        if "Cheap." in request.system:
            raise TimeoutError
        return answer("hold")

    def table(name, output_price):
        prices = f"input_price = 0\noutput_price = {output_price}\nmax_tokens = 50"
        return f'[models.{name}]\nprovider = "scripted"\n{prices}\n'

    trader.bars.update({symbol: flat_bars(2) for symbol in "AB"})
    trader.model.script = script
    cheap = "[budget]\ndaily_cost = 2.5\n" + table("m", 1) + book("cheap", 'guidance = "Cheap."')
    trader.configure(cheap)
    trader.run()
    trader.configure(cheap + table("n", 20_000) + book("dear", model="n"))
    trader.run()
    assert [decision["fault"] for decision in trader.decisions("dear")] == [None, None]

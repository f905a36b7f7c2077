"""What the user does is never a return, and never costs a book its record."""

import pytest

from support.floor import at
from support.http import LoopbackServer
from support.made_up_market import DAYS, ISO, equities, fills, holdings, notes, said
from support.model_server import answer, day_of, symbol_of
from support.project import LLM_BOOK
from trader_core.journal.file import locked
from trader_core.testing import flat_bars, random_walk
from trader_core.tools.interventions import halt

RISING = [100, 100, *range(101, 160)]


@pytest.fixture
def books(local, project):
    """`main` is live and `twin` is its shadow. `idle` never trades."""
    local.quote(RISING)
    local.settings["live"] = "main"
    local.settings["books"] |= {
        "twin": {"strategy": "planned", "limits": {"cooldown_days": 0}},
        "idle": {"strategy": "rsi_revert", "buy_below": 1},
    }
    return local


def table(market):
    return {book["name"]: book for book in market.results.report()["books"]}


@pytest.mark.parametrize(("command", "sign"), [("deposit", 1), ("withdraw", -1)])
def test_moving_cash_is_no_return(books, project, command, sign):
    books.run(0, 1, 2)
    before = table(books)
    project(command, 50_000)
    assert [b["total_return"] for b in table(books).values()] == pytest.approx(
        [b["total_return"] for b in before.values()]
    )
    books.run(2, 3, 4)
    assert equities(books.results)[-1] == 100_600 + sign * 50_000
    expected = 1.002 * (1 + 400 / (100_200 + sign * 50_000)) - 1
    assert table(books)["main"]["total_return"] == pytest.approx(expected)
    assert table(books)["idle"]["total_return"] == 0
    [_, idle] = books.results.report()["gap_by_symbol"]
    assert idle["symbols"] == [{"symbol": "AAA", "gap": pytest.approx(-expected)}]
    assert f"50,000.00 on {ISO[2]}" in notes(books.results)
    assert "100,000" not in notes(books.results)


def test_a_withdrawal_needs_the_live_books_cash_and_spares_a_shadow_that_lacks_it(books, project):
    books.run(0)
    assert "80,000.00" in project("withdraw", 90_000, exits=2).stderr
    for amount in (0, "0.001", -5):
        project("deposit", "--", amount, exits=2)
    project("withdraw", 100_000, "--book", "idle", exits=2)
    project("deposit", 20_000, "--book", "main")
    assert "twin can spare $80,000.00" in project("withdraw", 90_000).stdout
    cash = {b["name"]: float(b["cash"]) for b in project.json("status")["books"]}
    assert cash == {"main": 30_000, "twin": 100_000, "idle": 10_000}


def test_an_edit_of_the_starting_cash_names_the_command_until_it_is_used(books, project):
    books.run(0)
    books.settings["account"]["cash"] = 150_000
    assert "`trader deposit 50000`" in said(books.run(1).problems)
    project("deposit", 50_000)
    assert books.run(2).problems == []


def renamed(market, old, new):
    books = market.settings["books"]
    market.settings["books"] = {new if name == old else name: t for name, t in books.items()}
    if market.settings["live"] == old:
        market.settings["live"] = new


@pytest.mark.parametrize("old", ["main", "twin"])
@pytest.mark.parametrize("runs_first", [False, True])
def test_rename_keeps_everything_also_after_a_run_has_suggested_it(books, project, old, runs_first):
    books.run(*range(22))
    renamed(books, old, "new")
    if runs_first:
        assert f"`trader rename {old} new`" in said(books.run(22, 23).problems)
    project("rename", old, "new")
    assert books.run(*range(22 + 2 * runs_first, 26)).problems == []
    found = table(books)
    assert set(found) == {"main", "twin", "idle", "new"} - {old}
    assert [book["gap"]["days"] for book in found.values() if book["gap"]] == [25, 25]
    assert found["new"]["total_return"] == pytest.approx(0.048)
    assert fills(books.results, "new") == [(1, "buy", 200, 100)]
    assert found["new"]["live"] == (old == "main")


def test_rename_refuses_a_name_that_is_taken_unknown_or_malformed(books, project):
    books.run(0, 1)
    before = project.json("status")
    for names in (("main", "twin"), ("main", "main"), ("mian", "x"), ("main", "a b")):
        project("rename", *names, exits=2)
    assert project.json("status") == before


def test_a_renamed_model_book_asks_nothing_twice_and_still_verifies(project, model):
    project.prices(AAA=flat_bars(5))
    project.configure(model.table(), LLM_BOOK)
    span = ("--from", "2020-01-02", "--to", "2020-01-03", "--all", "--yes")
    project("backtest", *span)
    project.run("2020-01-03")
    project("rename", "llm", "sonnet")
    project.configure(model.table(), LLM_BOOK.replace("books.llm", "books.sonnet"))
    project("backtest", *span)
    project.run("2020-01-03")
    assert (len(model.prompts), project.json("verify")["rebuilt"]) == (3, 1)


@pytest.mark.parametrize(
    "setting", ["max_tokens = 900", "timeout_seconds = 9", "concurrency = 1", "retries = 1"]
)
def test_a_setting_that_changes_no_decision_starts_no_segment(project, model, setting):
    project.prices(AAA=flat_bars(5))
    project.configure(model.table(), LLM_BOOK)
    project.run("2020-01-02")
    key = setting.split()[0]
    kept = [line for line in model.table().splitlines() if not line.startswith(key)]
    project.configure("\n".join([*kept, setting]), LLM_BOOK, "[sections.news]\ntimeout_seconds = 5")
    project.run("2020-01-03")
    assert len(project.json("compare")["segments"]) == 1


def test_halt_cancels_the_live_books_buys_and_verdicts_leave_its_days_out(books, project):
    books.plan[2, "AAA"] = "buy"
    books.run(0)
    assert "AAA are cancelled" in project("halt").stdout
    assert project.json("status")["books"][0]["orders"] == []
    books.run(1, 2, 3)
    project("resume")
    books.run(4, 5)
    assert (holdings(books.results), holdings(books.results, "twin")) == ({}, {"AAA": (200, 90)})
    assert table(books)["twin"]["gap"]["days"] == 2
    assert books.results.report(against="idle")["books"][2]["gap"]["days"] == 5
    assert f"main was halted from {ISO[1]} to {ISO[3]}" in notes(books.results)


def test_new_symbols_are_noted_with_their_day(books):
    books.run(0, 1)
    books.quote([50] * 5, "BBB")
    books.settings["universe"]["symbols"] = ["BBB"]
    books.run(2, 3)
    assert f"changed on {ISO[2]}: added BBB; removed AAA" in notes(books.results)


class Inbox(LoopbackServer):
    def answer(self, request):
        return 200, {}


def test_missed_days_are_noted_and_notified_once(books, monkeypatch):
    books.settings["observers"] = {"notify": {"only_faults": True}}
    with Inbox() as inbox:
        monkeypatch.setenv("TRADER_NOTIFY_URLS", inbox.url.replace("http", "json"))
        books.run(0, 1, 12, 12, 13)
    [sent] = (request.json for request in inbox.requests)
    assert sent["title"] == f"trader {DAYS[12]}: missed days"
    for text in (sent["message"], notes(books.results)):
        assert f"10 sessions, {ISO[2]} to {ISO[11]}" in text


def test_under_the_cap_every_symbol_gets_its_turn_in_runs_and_in_a_backtest(trader):
    trader.bars.update({f"S{n}": random_walk(5, seed=n) for n in range(10)})
    book = 'strategy = "llm"\nmodel = "scripted"\nsections = ["prices"]'
    trader.configure(f"[budget]\ndaily_calls = 6\n[books.a]\n{book}\n[books.b]\n{book}")

    def asked():
        found = sorted((day_of(r.user), symbol_of(r.user)) for r in trader.model.requests)
        trader.model.requests.clear()
        return found

    for day in trader.bars["S0"].dates.tolist():
        trader.run(day)
    in_runs = asked()
    assert in_runs[::2] == in_runs[1::2]
    assert {symbol for _, symbol in in_runs[:24]} == set(trader.bars)
    trader.backtest()
    assert asked() == in_runs


def test_compare_shows_how_often_each_section_had_something(project, model):
    project.prices(AAA=flat_bars(4))
    project.write("earnings.csv", "symbol,date\nAAA,2020-01-02\n")
    project.configure(
        '[data]\nbars = "files"\nearnings = "files"',
        '[feeds.files]\nbars = "prices"\nearnings = "earnings.csv"',
        model.table(),
        LLM_BOOK + 'sections = ["prices", "earnings", "news"]',
    )
    project.run("2020-01-02", "2020-01-03", "2020-01-06", "2020-01-07")
    found = project.json("compare")["coverage"]
    assert [(r["section"], r["available"], r["prompts"]) for r in found] == [
        ("prices", 4, 4),
        ("earnings", 1, 4),
        ("news", 0, 4),
    ]
    assert "25%" in project("compare", "--detail").stdout


@pytest.mark.parametrize("named", [(), ("--book", "main")])
def test_a_deposit_between_a_new_name_and_its_rename_is_made_once(books, project, named):
    books.run(0, 1)
    books.settings["books"]["renamed"] = books.settings["books"].pop("main")
    books.settings["live"] = "renamed"
    books.run(2)
    assert ("main now has" in project("deposit", 1000, *named).stdout) == bool(named)
    project("rename", "main", "renamed")
    books.run(3)
    assert equities(books.results, "renamed")[-1] == 100_400 + (0 if named else 1000)


def test_a_halt_between_two_runs_is_noted_if_it_cancelled_a_buy(books, project):
    books.run(0)
    project("halt")
    project("resume")
    books.run(1, 2)
    assert f"halt after {ISO[0]} cancelled main's buys of AAA" in notes(books.results)


@pytest.mark.parametrize(("hour", "held"), [(8, {}), (12, {"AAA": (200, 90)})])
def test_a_halt_does_not_undo_a_buy_whose_open_has_passed(books, hour, held):
    books.run(0)
    halt(books.folder / "trader.db", at(DAYS[1], hour), lambda: None, may_create=False)
    books.run(1)
    assert holdings(books.results) == held


def test_missed_days_before_a_halt_are_not_halted(books):
    books.run(0)
    halt(books.folder / "trader.db", at(DAYS[4], 12), lambda: None, may_create=False)
    books.run(5)
    assert f"main was halted from {ISO[4]} to {ISO[5]}" in notes(books.results)


def test_a_preview_leaves_out_a_buy_that_the_halted_run_will_cancel(project, model):
    project.prices(AAA=flat_bars(5))
    model.script = lambda user: answer("buy")
    project.configure('live = "llm"', model.table(), LLM_BOOK)
    project.run("2020-01-02")
    with locked(project.journal):  # As during a run, so that the buy stays for the next one.
        project("halt")
    shown = project.json("prompt", "AAA", "--as-of", "2020-01-03")["user"]
    project.run("2020-01-03")
    assert shown == model.prompts[-1]

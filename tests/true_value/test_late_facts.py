"""A late fact corrects all that rests on it: the book, its successor, benchmark and baseline."""

import pytest

from support.made_up_market import DAYS, ISO, equities, fills, holdings, notes, said
from support.project import without_ids
from trader_core import CorporateAction


@pytest.fixture
def handing(service):
    """`main` is live, and `twin` does the same. `idle` never trades."""
    service.beside()
    service.settings["live"] = "main"
    service.settings["limits"] = {"max_positions": 1}
    service.settings["books"] |= {
        "twin": {"strategy": "planned"},
        "idle": {"strategy": "rsi_revert", "buy_below": 1, "sell_above": 99},
    }
    return service


LATE = {
    "a split": ([100] * 2 + [100 / 1.5] * 12, {"splits": {2: 1.5}}),
    "a reverse split": ([100] * 2 + [150] * 12, {"splits": {2: 2 / 3}}),
    "a dividend": ([100] * 2 + [95] * 12, {"dividends": {2: 5}}),
    "a merger": ([100] * 2, {"actions": [CorporateAction.merger("AAA", DAYS[2], 100)]}),
    "a rename": ([100] * 2, {"actions": [CorporateAction.rename("AAA", DAYS[2], "NEW")]}),
}


def assert_is_whole(market, book):
    """It was worth the same on every day, and nothing of that was moved in or out."""
    marks = list(market.results.records("equity", books=book))
    assert [float(m["equity"]) for m in marks] == pytest.approx([100_000] * len(marks), abs=0.05)
    assert [float(m["transfer"]) for m in marks] == pytest.approx([0] * len(marks), abs=0.05)


@pytest.mark.parametrize("fact", LATE)
@pytest.mark.parametrize(
    "successors", [["idle"], ["twin"], ["idle", "twin"], ["twin", "main"], ["new"]], ids="-".join
)
def test_an_action_from_before_a_change_of_live_reaches_every_book(handing, fact, successors):
    prices, listed = LATE[fact]
    handing.quote([None] * 2 + [100] * 12, "NEW")
    handing.quote(prices)
    handing.run(0, 1, 2)
    if successors == ["new"]:
        handing.settings["books"]["new"] = handing.settings["books"].pop("main")
    for row, successor in enumerate(successors, start=3):
        handing.settings["live"] = successor
        handing.run(row)
    handing.quote(prices, **listed)
    assert said(handing.run(6).problems, faults=True) == ""
    handing.run(7)
    for book in handing.settings["books"]:
        assert_is_whole(handing, book)
    assert holdings(handing.results, successors[-1]) == holdings(handing.results, "twin")


def test_shares_that_the_successor_sold_before_a_late_split_come_back_to_it(handing, project):
    handing.quote([100] * 2 + [100 / 1.5] * 12)
    handing.run(0, 1, 2)
    handing.settings["live"] = "idle"
    handing.run(3)
    project("sell", "AAA")
    handing.run(4)
    handing.quote([100] * 2 + [100 / 1.5] * 12, splits={2: 1.5})
    handing.run(5)
    assert holdings(handing.results, "idle") == {"AAA": (476, None)}
    assert_is_whole(handing, "idle")


def test_a_rename_after_such_a_split_still_joins_the_book_up_again(handing, project):
    handing.quote([100] * 2 + [100 / 1.5] * 12)
    handing.run(0, 1, 2)
    books = handing.settings["books"]
    books["new"], handing.settings["live"] = books.pop("main"), "new"
    handing.run(3)
    handing.quote([100] * 2 + [100 / 1.5] * 12, splits={2: 1.5})
    handing.run(4)
    project("rename", "main", "new")
    handing.run(5)
    assert_is_whole(handing, "new")


def test_a_write_off_is_taken_back_when_the_symbol_trades_again(service):
    service.beside()
    service.settings["limits"] = {"max_positions": 5}
    service.quote([100, 100] + [None] * 24 + [60] * 3)
    service.run(*range(24))
    assert holdings(service.results) == {}
    service.run(24, 25, 26, 27)
    runs, backtest = service.results, service.backtest(27)
    assert (equities(runs)[-1], holdings(runs)) == (92_000, {"AAA": (200, None)})
    assert list(runs.records("equity")) == list(backtest.records("equity"))
    assert "closed it" not in notes(runs)
    assert list(runs.records("round-trips")) == []
    assert runs.report()["books"][0]["win_rate"] is None


def test_the_stop_of_a_holding_that_comes_back_fires_and_ends_its_one_round_trip(service):
    service.beside()
    service.quote([100, 100] + [None] * 24 + [30] * 3, splits={26: 2})
    service.run(0, 1, 25, 27)
    assert fills(service.results) == [(1, "buy", 200, 100), (26, "sell", 400, 30)]
    [trip] = service.results.records("round-trips")
    assert float(trip["gain"]) == -8000
    trades = [list(r.records("trades")) for r in (service.results, service.backtest(27))]
    assert without_ids(trades[0]) == without_ids(trades[1])


def test_a_write_off_comes_back_to_the_book_that_has_the_account_by_then(handing):
    handing.quote([100, 100] + [None] * 24 + [60] * 3)
    handing.run(0, 1, 23)
    handing.settings["live"] = "idle"
    handing.run(24, 26)
    assert equities(handing.results, "idle")[-1] == equities(handing.results)[-1] == 61_920


@pytest.mark.parametrize("why", ["the user has settled it", "another company has the ticker"])
def test_a_write_off_stands_if(service, project, why):
    service.beside()
    service.quote([100, 100])
    service.run(0, 1, 23)
    if "user" in why:
        project("settle", "AAA", "--price", 100)
    service.quote([100 if "user" in why else None] * 2 + [None] * 24 + [60] * 3)
    service.run(26)
    assert (equities(service.results)[-1], holdings(service.results)) == (100_000, {})


def test_a_late_reverse_split_after_a_withdrawal_is_a_fault_until_it_is_covered(service, project):
    service.beside()
    service.plan[2, "AAA"] = "sell"
    service.quote([100, 100] + [1000] * 30)
    service.run(0, 1, 2, 3)
    project("withdraw", 140_000)
    service.quote([100, 100] + [1000] * 30, splits={2: 0.1})
    fault = said(service.run(4).problems, faults=True)
    for part in ("overdrawn by 40,000.00", f"AAA on {ISO[3]}", "`trader deposit 40000.00"):
        assert part in fault
    service.run(*range(5, 25))
    report = project.json("compare")
    assert [alert["code"] for alert in report["alerts"]] == ["overdraft"]
    assert report["books"][0]["total_return"] == pytest.approx(0)
    project("deposit", 40_000)
    assert service.run(25).problems == []
    project("deposit", 1000)
    service.run(26)
    assert project.json("compare")["books"][0]["total_return"] == pytest.approx(0)


@pytest.mark.parametrize("fact", ["a split", "a dividend"])
def test_an_action_listed_months_late_corrects_the_benchmark_and_the_baseline(market, fact):
    prices, listed = LATE[fact]
    prices = prices + prices[-1:] * 60
    market.settings["limits"] = {"max_positions": 5}
    market.settings["universe"]["benchmark"] = "IDX"
    for symbol in ("AAA", "IDX"):
        market.quote(prices, symbol)
    market.run(0, 1, 2, 3, 60)
    for symbol in ("AAA", "IDX"):
        market.quote(prices, symbol, **listed)
    market.run(61)
    report = market.results.report()
    found = [report["books"][0], report["benchmark"], report["equal_weight"]]
    assert [one["total_return"] for one in found] == pytest.approx([0, 0, 0], abs=1e-6)


def test_the_baseline_reinvests_what_a_symbol_leaves_when_its_prices_end(local):
    local.plan.clear()
    local.beside()
    local.quote([100] * 5)
    local.quote([50] * 10 + [50 + n for n in range(1, 26)], "BBB")
    assert local.backtest(34).report()["equal_weight"]["total_return"] == pytest.approx(0.5)


def test_a_gap_in_a_symbols_prices_leaves_it_in_the_baseline(local):
    local.plan.clear()
    local.beside()
    local.quote([100] * 5 + [None] * 25 + [70] * 5)
    assert local.backtest(34).report()["equal_weight"]["total_return"] == pytest.approx(-0.15)


@pytest.mark.parametrize(("cash", "shares", "gain"), [(0, 0, -0.5), (130, 0, 0.15), (20, 2, 0.1)])
def test_the_baseline_gets_what_a_merger_pays(market, cash, shares, gain):
    market.beside()
    merger = CorporateAction.merger("AAA", DAYS[3], cash, "BBB" if shares else None, shares)
    market.quote([100] * 3, actions=[merger])
    market.run(*range(6))
    for results in (market.results, market.backtest(30)):
        assert results.report()["equal_weight"]["total_return"] == pytest.approx(gain)


def rename_the_live_book_in_the_config(market):
    books = market.settings["books"]
    books["new"], market.settings["live"] = books.pop("main"), "new"


def test_a_rename_after_a_late_merger_of_a_write_off_leaves_a_whole_book(handing, project):
    handing.quote([100, 100])
    handing.run(0, 1, 23)
    rename_the_live_book_in_the_config(handing)
    handing.run(24)
    handing.quote([100, 100], actions=[CorporateAction.merger("AAA", DAYS[2], 110)])
    handing.run(25)
    project("rename", "main", "new")
    handing.run(26)
    assert equities(handing.results, "new") == equities(handing.results, "twin")
    assert equities(handing.results, "new")[-1] == 109_520


@pytest.mark.parametrize("successor", ["idle", "twin"])
def test_settling_a_write_off_reaches_the_book_that_has_the_account(handing, project, successor):
    handing.settings["books"]["twin"]["limits"] = {"max_positions": 5}
    handing.quote([100, 100])
    handing.run(0, 1, 23)
    handing.settings["live"] = successor
    handing.run(24)
    project("settle", "AAA", "--price", 0)
    handing.run(25)
    assert equities(handing.results, successor)[-1] == equities(handing.results)[-1] == 4800


@pytest.mark.parametrize("split", [10, 23])
def test_bars_that_are_filled_in_bring_a_write_off_back_with_their_split(service, split):
    service.beside()
    service.quote([100, 100])
    service.run(0, 1, 22, 24)
    service.quote([100] * split + [50] * 20, splits={split: 2})
    service.run(25, 26)
    assert holdings(service.results) == {"AAA": (400, 45)}
    assert_is_whole(service, "main")


@pytest.mark.parametrize(("price", "codes"), [(100, []), (50, ["overdraft"])])
def test_a_holding_that_comes_back_is_sold_if_its_cash_was_spent(local, price, codes):
    local.beside()
    local.settings["limits"] = {"max_positions": 1}
    local.quote([100, 100] + [None] * 24 + [price] * 10 + [110] * 3)
    local.plan[23, "BBB"] = "buy"
    results = local.backtest(38)
    assert fills(results)[-1] == (26, "sell", 952, price)
    assert [problem.code for problem in results.problems] == codes


def test_a_sale_outlives_a_write_off(handing, project):
    handing.quote([100, 100] + [None] * 24 + [60] * 5)
    handing.run(0, 1, 5)
    project("sell", "AAA")
    handing.run(24)
    assert handing.results.status()["books"][0]["orders"] == []
    handing.run(28)
    assert fills(handing.results)[-1] == (26, "sell", 952, 60)


def test_a_write_off_comes_back_months_after_its_symbol_has_left_the_universe(handing):
    handing.quote([100, 100] + [None] * 150 + [60] * 5)
    handing.run(0, 1, 23)
    handing.settings["universe"]["symbols"] = ["BBB"]
    handing.run(130, 153)
    assert equities(handing.results)[-1] == 61_920


def test_no_return_is_measured_on_an_equity_below_zero(service, project):
    service.plan |= {(2, "AAA"): "sell", (0, "BBB"): "buy"}
    service.settings["universe"] |= {"symbols": ["AAA", "BBB"], "benchmark": "BBB"}
    service.settings["books"]["twin"] = {"strategy": "planned"}
    service.quote([50 + row / 10 for row in range(30)], "BBB")
    service.quote([100, 100] + [1000] * 30)
    service.run(0, 1, 2, 3)
    project("withdraw", 200_000, "--book", "main")
    service.quote([100, 100] + [1000] * 30, splits={2: 0.1})
    service.run(4, 25)
    project("compare", "--detail", "--html", "page.html")
    main, twin = project.json("compare")["books"]
    assert (main["total_return"], twin["total_return"] > 0) == (None, True)
    assert service.results.returns().iloc[-1].isna().to_dict() == {"main": True, "twin": False}


@pytest.mark.parametrize("later", [5, 40])
def test_a_corrected_close_corrects_the_equity_of_its_day(local, later):
    local.settings["limits"] = {"max_positions": 5}
    local.quote([100, 100, 100, 112] + [100] * 40)
    local.run(*range(later))
    local.quote([100] * 44)
    assert "corrected from 112 to 100" in said(local.run(later).problems)
    assert_is_whole(local, "main")
    assert local.run(later + 1).problems == []


@pytest.mark.parametrize("settled_on", [6, 30])
def test_the_baseline_takes_the_price_at_which_a_symbol_is_settled(service, project, settled_on):
    service.beside()
    service.quote([100] * 3)
    service.run(0, 1, settled_on)
    project("settle", "AAA", "--price", 10)
    assert service.results.report()["equal_weight"]["total_return"] == pytest.approx(-0.45)


@pytest.mark.parametrize("missing", [1, 3], ids=["a buy", "a stop"])
def test_a_fill_on_a_bar_that_comes_late_corrects_the_days_since(service, missing):
    service.beside()
    prices = [100, 100, 104, 80, 85, 70, 75]
    service.quote(prices[:missing])
    service.run(*range(6))
    service.quote(prices)
    service.run(6)
    assert equities(service.results) == equities(service.backtest(6))

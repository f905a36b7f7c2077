"""Nothing fills, is cancelled or is scored at a moment before it was decided."""

from datetime import date, timedelta

import exchange_calendars
import numpy as np
import pytest

from support.floor import at
from support.made_up_market import DAYS, ISO, equities, fills, holdings
from trader_core import Bars, CorporateAction, Decision, History, InputError, Strategy

FALLING = [100, 100, 100, 100, 80, 80, 80, 80, 80, 80, 80]


@pytest.fixture
def live(local):
    local.settings["live"] = "main"
    local.settings["limits"] = {"max_positions": 5}
    local.quote(FALLING)
    return local


def command(market, project, row, hour, *words, **options):
    market.clock.now = at(DAYS[row], hour)
    return project(*words, **options).stdout


@pytest.mark.parametrize(("hour", "filled"), [(8, 6), (12, 7), (20, 7)])
@pytest.mark.parametrize("what", ["AAA", "--all"])
@pytest.mark.parametrize("last_run", [0, 1], ids=["its buy is not booked yet", "it is held"])
def test_a_sale_fills_after_the_command_however_far_behind_the_journal_is(
    live, project, hour, filled, what, last_run
):
    live.run(*range(last_run + 1))
    command(live, project, 6, hour, "sell", what)
    live.run(9)
    assert fills(live.results) == [(1, "buy", 200, 100), (filled, "sell", 200, 80)]
    assert equities(live.results)[-1] == 96_000


def test_a_sale_does_not_call_off_a_smaller_one_that_has_filled(live, project):
    class Trimming(Strategy):
        name, version = "planned", "1"

        def decide(self, moment):
            return Decision("sell", "", size_pct=25) if moment.position else Decision("buy", "")

    live.plugins[1] = Trimming
    live.run(0, 1)
    command(live, project, 5, 20, "sell", "AAA")
    live.run(8)
    assert fills(live.results)[1:] == [(2, "sell", 50, 100), (6, "sell", 150, 80)]


def test_selling_all_takes_a_buy_that_has_filled_this_morning(live, project):
    live.plan = {(2, "AAA"): "buy"}
    live.run(2)
    command(live, project, 3, 10, "sell", "--all")
    live.run(4, hour=11)
    live.run(5)
    assert fills(live.results) == [(3, "buy", 200, 100), (4, "sell", 200, 80)]


def test_a_halt_leaves_a_buy_that_filled_over_a_week_ago(live, project):
    live.run(0)
    assert "has passed" in command(live, project, 8, 12, "halt")
    live.run(9)
    assert fills(live.results) == [(1, "buy", 200, 100)]


def test_a_buy_that_still_waited_at_the_halt_never_fills(live, project):
    live.quote([100, (110, 110, 110, 110), (121, 121, 121, 121), 121, 121])
    live.run(0)
    command(live, project, 2, 12, "halt")
    project("resume")
    live.run(4)
    assert (fills(live.results), live.results.status()["books"][0]["orders"]) == ([], [])


def test_in_a_rehearsal_commands_act_at_its_last_close_however_young_it_is(live, project):
    live.plan[3, "AAA"], live.clock.now = "buy", at(DAYS[5], 20)

    def rehearse(row):
        live.project.run(DAYS[row])

    rehearse(0)
    assert "AAA are cancelled" in project("halt").stdout
    project("resume")
    rehearse(3)
    rehearse(4)
    project("sell", "AAA")
    assert "now has" in project("deposit", 1000).stdout
    rehearse(5)
    assert fills(live.results) == [(4, "buy", 200, 80), (5, "sell", 200, 80)]


def test_a_day_caught_up_with_as_of_makes_no_rehearsal_of_a_journal(live, project):
    live.run(0, 1)
    live.today, live.clock.now = date.max, at(DAYS[6], 20)
    live.project.run(DAYS[2])
    project("sell", "AAA")
    live.project.run(DAYS[3])
    live.run(8)
    assert fills(live.results)[-1] == (7, "sell", 200, 80)


def test_a_sale_at_the_end_of_a_rehearsal_does_not_fill_in_the_past(live, project):
    live.clock.now = at(DAYS[6], 20)
    for row in (0, 1):
        live.project.run(DAYS[row])
    project("sell", "AAA")
    live.run(8)
    assert fills(live.results)[-1] == (7, "sell", 200, 80)


@pytest.mark.parametrize(("verb", "sign"), [("deposit", 1), ("withdraw", -1)])
def test_cash_that_is_moved_late_does_not_change_the_return_of_earlier_days(
    live, project, verb, sign
):
    live.run(0, 1)
    assert f"at the close of {ISO[6]}" in command(live, project, 6, 20, verb, 50_000)
    assert ISO[6] in project("status").stdout
    live.run(8)
    assert equities(live.results)[5:7] == [96_000, 96_000 + sign * 50_000]
    assert live.results.report()["books"][0]["total_return"] == pytest.approx(-0.04)


def test_status_and_compare_count_the_same_missed_days(live, project):
    live.run(0, 1, 5, 6)
    live.clock.now = at(DAYS[11], 12)
    assert project.json("status")["missed_days"] == [ISO[n] for n in (2, 3, 4, 7, 8, 9, 10)]
    for report in (project.json("status"), project.json("compare")):
        [alert], [note] = report["alerts"], report["health"]["mended"]
        assert ("4 sessions" in alert["text"], "3 sessions" in note) == (True, True)


@pytest.mark.parametrize(("words", "kept"), [(["halt"], 1), (["sell", "AAA"], 2)])
def test_a_command_leaves_a_buy_whose_bar_comes_late(service, project, words, kept):
    service.beside()
    service.settings["live"] = "main"
    service.quote([100])
    service.run(0)
    command(service, project, 1, 12, *words)
    service.run(1, 2)
    service.quote([100] * 9)
    service.run(3)
    assert fills(service.results) == [(1, "buy", 200, 100), (2, "sell", 200, 100)][:kept]


def test_selling_all_reaches_no_day_that_is_caught_up_later(live, project):
    spin_off = CorporateAction.spin_off("AAA", DAYS[2], "NEW", 1)
    live.quote([100] * 2 + [80] * 12, actions=[spin_off])
    live.quote([None] * 2 + [20, 19] + [15] * 9, "NEW")
    live.run(0, 1)
    command(live, project, 6, 20, "sell", "--all")
    live.today = date.max
    live.project.run(DAYS[2])
    live.run(8)
    assert sorted(fills(live.results)[1:]) == [(7, "sell", 200, 15), (7, "sell", 200, 80)]


def test_a_sale_calls_off_a_buy_that_would_add_at_the_same_open(live, project):
    book = {"strategy": "fixed_weights", "weights": {"AAA": 50}, "rebalance": "daily"}
    live.settings["books"]["main"] = book
    live.run(*range(5))
    assert [order["side"] for order in live.results.status()["books"][0]["orders"]] == ["buy"]
    project("sell", "AAA")
    live.run(5)
    assert fills(live.results) == [(1, "buy", 500, 100), (5, "sell", 500, 80)]


def test_a_late_sale_says_when_it_was_given(live, project):
    live.run(0, 1)
    command(live, project, 6, 20, "sell", "AAA")
    assert f"on {ISO[6]}" in project.json("decisions")[-1]["reason"]


def test_settling_cannot_erase_a_loss_that_the_journal_has_yet_to_see(live, project):
    live.run(0, 1)
    live.clock.now = at(DAYS[6], 20)
    assert "trader run" in project("settle", "AAA", "--price", 80, "--book", "main", exits=2).stderr


# Two markets.


def sessions(name, count):
    days = exchange_calendars.get_calendar(name).sessions_in_range("2023-03-01", "2023-06-01")
    return days.date.tolist()[:count]


def flat(days, price=100.0):
    return Bars(days, *[np.full(len(days), price)] * 4, np.full(len(days), np.nan))


def rising(name, lows=()):
    """Each open is 1 above the last. `lows` go by row."""
    days = sessions(name, 12)
    opens = 100.0 + np.arange(len(days))
    low = [dict(lows).get(row, price) for row, price in enumerate(opens)]
    return History(Bars(days, opens, opens + 1, low, opens, [1e7] * len(days)), "as_traded")


MARCH = DAYS.index(date(2023, 3, 1))


@pytest.fixture
def paris(live):
    """MC.PA on the clock of New York. The book buys it on March 1."""
    live.histories = {"MC.PA": rising("XPAR")}
    live.settings["universe"]["symbols"] = ["MC.PA"]
    live.plan = {(MARCH, "MC.PA"): "buy"}
    return live


@pytest.mark.parametrize(("hour", "price"), [(2, 101), (8, 102)])
def test_a_paris_order_that_is_decided_after_its_open_waits_for_the_next(paris, hour, price):
    paris.run(MARCH + 1, hour=hour)
    paris.run(MARCH + 3)
    assert [fill[3] for fill in fills(paris.results)] == [price]


@pytest.mark.parametrize(("hour", "held"), [(2, []), (8, ["MC.PA"])])
def test_a_halt_before_new_york_opens_leaves_what_paris_has_filled(paris, project, hour, held):
    paris.run(MARCH)
    command(paris, project, MARCH + 1, hour, "halt")
    paris.run(MARCH + 2)
    assert list(holdings(paris.results)) == held


def test_a_sale_before_new_york_opens_is_too_late_for_that_mornings_paris_open(paris, project):
    paris.run(MARCH, MARCH + 1)
    command(paris, project, MARCH + 2, 8, "sell", "MC.PA")
    paris.run(MARCH + 4)
    assert [fill[3] for fill in fills(paris.results)] == [101, 103]


@pytest.mark.parametrize(("low_on", "sold_at"), [(3, []), (4, [99.5])])
def test_a_stop_that_is_raised_during_a_session_holds_from_the_next_open(paris, low_on, sold_at):
    class Raising(Strategy):
        name, version = "planned", "1"

        def decide(self, moment):
            if not moment.position:
                return Decision("buy" if moment.day == DAYS[MARCH] else "hold", "")
            return Decision("hold", "", stop=99.5 if moment.day == DAYS[MARCH + 2] else None)

    paris.plugins[1] = Raising
    paris.histories["MC.PA"] = rising("XPAR", {low_on: 99})
    paris.run(MARCH, MARCH + 1)
    paris.run(MARCH + 3, hour=8)
    paris.run(MARCH + 5)
    assert [fill[3] for fill in fills(paris.results)[1:]] == sold_at


def test_a_journal_refuses_a_clock_that_would_move_its_symbols_bars(paris):
    paris.run(MARCH, MARCH + 1)
    paris.settings["universe"]["calendar"] = "XPAR"
    paris.run(MARCH + 2)
    paris.settings["universe"]["calendar"] = "XTKS"
    with pytest.raises(InputError, match=r"MC\.PA on the clock of XPAR"):
        paris.run(MARCH + 4)


def scored_market(market, name, *, seen, suffix=""):
    """Twenty symbols, and a strategy whose outlook is the return from the open `seen` bars on."""
    days, rng = sessions(name, 45), np.random.default_rng(1)
    opens = {f"S{n}{suffix}": 100 * np.cumprod(rng.normal(1, 0.02, 45)) for n in range(20)}
    for symbol, price in opens.items():
        close = price * rng.normal(1, 0.0001, 45)
        bars = Bars(days, price, price * 1.01, price * 0.99, close, [1e7] * 45)
        market.histories[symbol] = History(bars, "as_traded")
    market.histories["EURUSD=X"] = History(
        flat([days[0] + timedelta(days=n) for n in range(-3, 80)], 1.1), "as_traded"
    )

    class Repeating(Strategy):
        name, version = "planned", "1"

        def decide(self, moment):
            price, row = opens[moment.symbol], len(moment.bars) - 1 + seen
            outlook = price[row + 1] / price[row] if row < 44 else None
            return Decision("hold", "It repeats a headline.", outlook=outlook)

    market.plugins[1] = Repeating
    market.settings["universe"]["symbols"] = list(opens)
    market.settings["account"]["currency"] = "EUR"


def score(results):
    return results.report(detail=False)["books"][0]["skill"]["score"]


@pytest.mark.parametrize(("seen", "is_skill"), [(1, False), (2, True)])
def test_on_the_paris_clock_news_from_after_new_yorks_open_is_no_skill(live, seen, is_skill):
    scored_market(live, "XNYS", seen=seen)
    live.settings["universe"]["calendar"] = "XPAR"
    found = score(live.backtest(MARCH + 40, MARCH + 1))
    assert found > 0.4 if is_skill else abs(found) < 0.1


@pytest.mark.parametrize(("hour", "is_skill"), [(2, True), (8, False)])
def test_a_run_after_paris_has_opened_is_scored_from_its_next_open(live, hour, is_skill):
    scored_market(live, "XPAR", seen=1, suffix=".PA")
    live.run(*range(MARCH + 1, MARCH + 24), hour=hour)
    found = score(live.results)
    assert found > 0.4 if is_skill else abs(found) < 0.15


@pytest.mark.parametrize(
    ("symbol", "calendar"), [("A.KQ", "XKRX"), ("A.NE", "XTSE"), ("A.SR", "XSAU")]
)
def test_a_suffix_brings_its_own_calendar(live, symbol, calendar):
    live.histories = {symbol: rising(calendar)}
    live.settings["universe"]["symbols"] = [symbol]
    live.plan = {(MARCH + 3, symbol): "buy"}
    results = live.backtest(MARCH + 8, MARCH)
    first_open = next(n for n, day in enumerate(sessions(calendar, 12)) if day > DAYS[MARCH + 3])
    assert (results.problems, fills(results)[0][3]) == ([], 100 + first_open)


def test_an_unknown_suffix_needs_its_calendar_from_the_config(live):
    live.histories["A.XY"] = live.histories["AAA"]
    universe = live.settings["universe"]
    universe["symbols"] = ["A.XY"]
    with pytest.raises(InputError, match=r"A\.XY .* \[universe\.markets\]"):
        live.backtest(5)
    universe["calendar"] = "XNYS"
    assert live.backtest(5).problems == []
    universe["symbols"].append("AAA")
    with pytest.raises(InputError, match=r"\[universe\.markets\]"):
        live.backtest(5)
    universe["markets"] = {"A.XY": {"calendar": "XNYS", "currency": "USD"}}
    assert live.backtest(5).problems == []

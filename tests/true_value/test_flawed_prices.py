"""A file's flaw stops the command. A service's costs one bar, and never an exit or a stop."""

from datetime import UTC, date, datetime

import exchange_calendars
import pytest

from support.floor import at
from support.made_up_market import DAYS, ISO, equities, fills, holdings, notes, said
from support.project import FILES
from support.real_data import DATA, needs_data
from trader_core import InputError

RSI = '[books.rsi]\nstrategy = "rsi_revert"\n'
IMPOSSIBLE = [
    (0, 101, 99, 100),
    (100, 99, 101, 100),
    (100, 101, -1, 100),
    (100, 101, 99, 1000),
    (100, 101, 0.99, 100),
    (1, 101, 1, 100),
    (100, 101, 1, 1),
]


def test_a_real_crash_at_a_service_fires_the_stop_and_pauses_entries(service):
    service.quote([100, 100, 50, *[35] * 8])
    service.plan |= {(row, "AAA"): "buy" for row in (2, 6, 7)}
    cycle = service.run(0, 1, 2)
    assert not said(cycle.problems, faults=True)
    assert ISO[2] in said(cycle.problems)
    assert equities(service.results)[-1] == 90_000
    service.run(*range(3, 9))
    assert fills(service.results) == [
        (1, "buy", 200, 100),
        (2, "sell", 200, 50),
        (8, "buy", 514, 35),
    ]
    blocked = [d for d in service.results.records("decisions") if d["outcome"] == "blocked"]
    assert [(d["date"], d["detail"]) for d in blocked] == [(ISO[n], "price_jump") for n in (2, 6)]
    assert f"AAA {ISO[2]}" in notes(service.results)
    assert fills(service.backtest(8)) == fills(service.results)


def test_a_stock_that_has_leapt_can_be_sold(service):
    service.quote([100, 100, 185, 185])
    service.plan[2, "AAA"] = "sell"
    service.run(0, 1, 2, 3)
    assert equities(service.results)[-1] == 117_000


def test_a_change_of_units_is_refused_and_the_holding_is_not_written_off(service):
    service.beside()
    service.quote([100, 100, *[1] * 30])
    cycle = service.run(0, 1, 2, 30)
    assert "100-fold" in said(cycle.problems, faults=True)
    assert holdings(service.results) == {"AAA": (200, 90)}
    service.settings["data"]["real_moves"] = {"AAA": [DAYS[2]]}
    service.run(31)
    assert equities(service.results)[-1] == 80_200


@pytest.mark.parametrize("bar", [*IMPOSSIBLE, 1, 10_000])
def test_a_services_bad_bar_is_missing_and_the_rest_trades(service, bar):
    service.quote([100, 100, bar, 100, 80])
    results = service.backtest(4)
    assert fills(results) == [(1, "buy", 200, 100), (4, "sell", 200, 80)]
    assert ISO[2] in said(results.problems)
    assert not said(results.problems, faults=True)
    service.run(0, 1, 2, 3, 4)
    assert equities(service.results) == equities(results)


@pytest.mark.parametrize("bar", [*IMPOSSIBLE, 1])
def test_the_same_bar_in_a_file_stops_the_command(local, bar):
    local.quote([100, 100, bar, 100])
    with pytest.raises(InputError, match=ISO[2]):
        local.backtest(3)


def test_a_dividend_that_the_price_does_not_show_needs_confirming(market, request):
    market.quote([100] * 4, dividends={2: 30})
    if "local" in request.node.name:
        with pytest.raises(InputError, match=rf"(?s){ISO[2]}.*real_dividends"):
            market.backtest(3)
    else:
        results = market.backtest(3)
        assert equities(results)[-1] == 100_000
        assert "real_dividends" in said(results.problems)
    market.settings["data"]["real_dividends"] = {"AAA": [ISO[2]]}
    assert equities(market.backtest(3))[-1] == 106_000


@pytest.mark.parametrize("ratio", [2, 1.5, 0.25])
@pytest.mark.parametrize("recorded", [2, 4, 14])
def test_a_split_on_the_wrong_day_is_refused_in_a_file_and_moved_at_a_service(
    market, request, ratio, recorded
):
    market.quote([100] * 8 + [100 / ratio] * 8, splits={recorded: ratio})
    if "local" in request.node.name:
        with pytest.raises(InputError, match=f"{ISO[8]}.*{ISO[recorded]}"):
            market.backtest(15)
    else:
        results = market.backtest(15)
        assert set(equities(results)) == {100_000}
        assert ISO[8] in said(results.problems)


@pytest.mark.parametrize(
    ("basis", "after", "shares"), [("as_traded", 100, 200), ("split_adjusted", 50, 400)]
)
def test_a_split_that_a_services_prices_contradict_costs_nothing(service, basis, after, shares):
    service.quote([100, 100, after, after], basis=basis, splits={2: 2})
    assert ISO[2] in said(service.run(0, 1, 2, 3).problems)
    assert set(equities(service.results)) == {100_000}
    assert holdings(service.results)["AAA"][0] == shares


@pytest.mark.parametrize(
    ("setting", "equity"),
    [({"splits": {"AAA": {ISO[2]: 4 / 3}}}, 100_000), ({"real_moves": {"AAA": ISO[2]}}, 95_000)],
)
def test_a_gap_like_a_small_split_is_named_until_it_is_settled(local, setting, equity):
    local.quote([100, 100, *[75] * 40], basis="adjusted", lists_splits=False)
    for problems in (local.backtest(5).problems, local.run(0, 1, 2, 39).problems):
        assert ISO[2] in said(problems)
        assert "4-for-3" in said(problems)
    assert "4-for-3" in notes(local.results)
    local.settings["data"] |= setting
    assert "4-for-3" not in said(local.run(40).problems) + notes(local.results)
    assert equities(local.results)[-1] == equity


def test_bars_that_nothing_reads_are_not_judged(project):
    rows = [f"{day},{p},{p},{p},{p},5" for day, p in (("2007-03-01", 90), ("2007-03-02", 9))]
    rows += ["2007-03-05,0,9,9,9,5", "2007-03-06,,9,9,9,-5", *(f"{d},9,9,9,9,5" for d in ISO[:9])]
    project.write("prices/AAA.csv", "\n".join(["Date,Open,High,Low,Close,Volume", *rows]))
    project.configure(RSI)
    assert project.json("backtest", "--from", ISO[0], "--to", ISO[8])["problems"] == []
    refusal = project("backtest", "--from", "2007-06-01", "--to", ISO[8], exits=2).stderr
    assert "AAA.csv, line 4" in refusal
    assert "AAA.csv, line 5" in refusal


def test_a_later_run_sees_a_corrected_close(service):
    service.quote([100, 100, 104])
    service.run(0, 1, 2, hour=17)
    service.quote([100, 100, 105])
    service.run(2, hour=19)
    assert equities(service.results)[-1] == 101_000


def test_a_calendar_that_runs_out_warns_first_and_then_names_the_upgrade(service):
    end = type(exchange_calendars.get_calendar("XSES")).bound_max()
    service.settings["universe"]["calendar"] = "XSES"
    service.quote([100])
    cycle = service.project.run(clock=lambda: at(date(end.year, 12, 10), 12))
    assert "pip install --upgrade exchange-calendars" in said(cycle.problems)
    with pytest.raises(InputError, match="pip install --upgrade exchange-calendars"):
        service.project.run(clock=lambda: datetime(end.year + 1, 1, 4, 12, tzinfo=UTC))


def user_file(project, folder, name, symbol, calendar):
    project.write(f"prices/{symbol}.csv", (DATA / "user-files" / folder / name).read_text())
    project.configure(f'[universe]\ncalendar = "{calendar}"', RSI, FILES)
    return project("backtest", "--from", "2022-01-01", "--to", "2024-09-01", exits=(0, 2))


@needs_data
def test_real_dividends_that_are_100_times_too_large_are_refused_by_line(project):
    refused = user_file(project, "bad-dividend", "PSH-L-1d-bad-div.csv", "PSH.L", "XLON")
    assert refused.exit_code == 2
    assert "PSH.L.csv, line 34: " in refused.stderr
    assert "2022-02-17" in refused.stderr
    assert "real_dividends" in refused.stderr
    fixed = user_file(project, "bad-dividend", "PSH-L-1d-bad-div-fixed.csv", "PSH.L", "XLON")
    assert fixed.exit_code == 0


@needs_data
def test_real_large_dividends_are_read(project):
    read = user_file(project, "large-dividend", "KMR-L-1d-no-bad-divs.csv", "KMR.L", "XLON")
    assert (read.exit_code, "dividend" in read.stderr) == (0, False)


@needs_data
def test_a_real_split_that_is_a_week_off_is_named_with_both_dates(project):
    name = "DEX-AX-1d-bad-stock-split.csv"
    refused = user_file(project, "split-a-week-off", name, "DEX.AX", "XASX")
    assert refused.exit_code == 2
    assert "2023-05-22" in refused.stderr
    assert "2023-05-30" in refused.stderr


@pytest.mark.parametrize("bar", [(12, 101, 12, 100), (100, 101, 12, 100), (800, 800, 99, 100)])
def test_a_misprint_between_two_sound_closes_moves_no_money(service, bar):
    service.quote([100, 100, bar, 100])
    assert ISO[2] in said(service.run(0, 1, 2).problems)
    service.run(3)
    assert holdings(service.results) == {"AAA": (200, 90)}


@pytest.mark.parametrize("bar", [(50, 101, 50, 100), (100, 800, 99, 800)])
def test_a_price_that_may_be_a_misprint_counts_and_is_named(market, bar):
    market.quote([100, 100, bar])
    assert ISO[2] in said(market.run(0, 1, 2).problems)


def test_a_buy_does_not_fill_into_a_jump(service):
    service.quote([100, 1000, 1000])
    service.run(0, 1, 2)
    assert fills(service.results) == fills(service.backtest(2)) == []

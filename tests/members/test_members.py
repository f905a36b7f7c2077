"""A universe that goes by a list of members, on made-up prices."""

import random
from datetime import timedelta

import pytest

from support.floor import faults
from support.made_up_market import DAYS, ISO, Market, bars_of, holdings, notes, said
from support.project import without_ids
from support.real_data import DATA, needs_data
from trader_core import CorporateAction, Decision, History, InputError, Strategy
from trader_core.research import Project
from trader_core.testing import make_bars, random_walk

MOMENTUM = {"strategy": "momentum", "top": 2, "lookback": 3, "skip": 0, "rebalance": "daily"}


class Eager(Strategy):
    """Buys whatever it is asked about, sells it at once, and has an outlook on it."""

    name, version = "eager", "1"

    def decide(self, moment):
        action = "sell" if moment.position else "buy"
        return Decision(action, "Eagerly.", outlook=moment.close)


@pytest.fixture
def market(tmp_path):
    market = Market(tmp_path, remote=True)
    market.plugins.append(Eager)
    market.settings["universe"] = {"members": "members.csv"}
    return market


def write_members(folder, *stays):
    """Each stay is a symbol with the rows of its first day in and, if it has left, out."""
    rows = [f"{symbol},{','.join(ISO[row] for row in days)}" for symbol, *days in stays]
    (folder / "members.csv").write_text("\n".join(["ticker,start_date,end_date", *rows]))


def trades(results, book="main"):
    records = results.records("trades", books=book)
    return [(ISO.index(one["date"]), one["side"], one["symbol"]) for one in records]


def rising(step, days=70):
    return [100 + step * row for row in range(days)]


def record_requests(market):
    asked = set()
    bars = market.plugins[0].bars

    def recording(self, symbol, start):
        asked.add(symbol)
        return bars(self, symbol, start)

    market.plugins[0].bars = recording
    return asked


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(2, 12))]
)
def test_no_book_buys_or_ranks_a_non_member_and_runs_equal_a_backtest(market, seed):
    rng = random.Random(seed)
    first, last = 5, 19
    stays = [("S0", 0), ("UNPRICED", 0, 12)]
    for number in range(1, 7):
        edges = sorted(rng.sample(range(last), rng.randint(2, 5)))
        stays += [(f"S{number}", *edges[at : at + 2]) for at in range(0, len(edges), 2)]
    write_members(market.folder, *stays)
    for number, symbol in enumerate(["FUND", *(f"S{n}" for n in range(7))]):
        market.quote(random_walk(30, seed=10 * seed + number).close.tolist(), symbol)
    weights = {"S1": 30, "S2": 30, "FUND": 30}
    market.settings["books"] = {
        "main": {"strategy": "eager"},
        "momentum": MOMENTUM | {"top": 3, "limits": {"weekly_trades": 2}},
        "ranked": {
            "strategy": "top_ranked",
            "outlooks": "momentum",
            "top": 2,
            "rebalance": "daily",
        },
        "own": {"strategy": "fixed_weights", "weights": weights, "rebalance": "daily"},
    }
    market.settings["books"]["own"]["universe"] = {"symbols": list(weights)}

    def is_member(symbol, day):
        spans = ([*rows, 999][:2] for name, *rows in stays if name == symbol)
        return symbol == "FUND" or any(start <= ISO.index(day) < end for start, end in spans)

    backtest = market.backtest(last, first)
    buys = [one for one in backtest.records("trades") if one["side"] == "buy"]
    assert {one["book"] for one in buys} == market.settings["books"].keys()
    assert [one for one in buys if not is_member(one["symbol"], one["date"])] == []
    outlooks = list(backtest.records("outlooks"))
    assert {one["book"] for one in outlooks} == {"main", "momentum"}
    assert [one for one in outlooks if not is_member(one["symbol"], one["date"])] == []

    for row in range(first, last + 1):
        assert said(market.run(row).problems, faults=True) == ""
    runs = market.results
    for kind in ("trades", "outlooks"):
        assert without_ids(runs.records(kind)) == without_ids(backtest.records(kind))
    ours, theirs = runs.report(detail=False), backtest.report(detail=False)
    assert [ours[key] for key in ("members", "equal_weight")] == [
        theirs[key] for key in ("members", "equal_weight")
    ]
    assert (len(ours["segments"]), ours["notices"]) == (len(theirs["segments"]), [])
    assert len(ours["segments"]) <= len(market.settings["books"])


def test_a_buy_on_the_last_day_in_is_blocked(market):
    write_members(market.folder, ("AAA", 0, 3), ("BBB", 0))
    for symbol in ("AAA", "BBB"):
        market.quote([100] * 6, symbol)
    market.plan = {(2, "AAA"): "buy"}
    [decision] = market.backtest(5).records("decisions")
    assert (decision["outcome"], decision["detail"]) == ("blocked", "not_in_universe")


def test_a_waiting_buy_is_cancelled_if_the_list_learns_of_the_leave_later(market):
    write_members(market.folder, ("AAA", 0), ("BBB", 0))
    for symbol in ("AAA", "BBB"):
        market.quote([100] * 6, symbol)
    market.plan = {(2, "AAA"): "buy", (2, "BBB"): "buy"}
    market.run(2)
    write_members(market.folder, ("AAA", 0, 3), ("BBB", 0))
    market.run(3)
    assert trades(market.results) == [(3, "buy", "BBB")]


def test_a_leaver_keeps_its_stop_can_be_sold_and_goes_at_a_rebalance(market):
    write_members(market.folder, ("AAA", 0, 3), ("BBB", 0, 3), ("CCC", 0))
    market.quote([100] * 6 + [85] * 3, "AAA")
    for symbol in ("BBB", "CCC"):
        market.quote([100] * 9, symbol)
    market.plan = {(0, "AAA"): "buy", (0, "BBB"): "buy", (4, "BBB"): "sell"}
    fixed = {"strategy": "fixed_weights", "weights": {"BBB": 50}, "rebalance": "daily"}
    market.settings["books"]["fixed"] = fixed
    results = market.backtest(8)
    assert [(row, symbol) for row, _, symbol in trades(results)[2:]] == [(5, "BBB"), (6, "AAA")]
    assert trades(results, "fixed") == [(1, "buy", "BBB"), (4, "sell", "BBB")]


def test_only_the_members_of_the_span_are_loaded_and_a_past_one_is_no_problem(market):
    write_members(market.folder, ("AAA", 0), ("OLD", 0, 2), ("GONE", 0, 12), ("LATER", 40))
    market.quote([100] * 70, "AAA")
    market.quote([100] * 12, "GONE")
    asked = record_requests(market)
    market.run(10, 11)
    assert [market.run(row).problems for row in (12, 13)] == [[], []]
    assert asked == {"AAA", "GONE"}


def test_symbols_choose_among_the_members_and_a_screener_adds_only_members(market):
    write_members(market.folder, ("AAA", 0), ("BBB", 0), ("CCC", 0), ("OLD", 0, 2))
    for symbol in ("AAA", "BBB", "CCC", "OLD", "NEVER", "OTHER"):
        market.quote([100] * 8, symbol)
    market.plugins[0].screen = lambda self, screen, as_of: ["OLD", "OTHER", "BBB"]
    market.settings["universe"]["symbols"] = ["AAA", "OLD", "NEVER"]
    market.settings["discovery"] = {"feed": "changing"}
    market.settings["books"]["main"] = {"strategy": "eager"}
    market.run(4, 5)
    assert holdings(market.results).keys() == {"AAA", "BBB"}
    assert "among `symbols`" in notes(market.results)


@pytest.mark.parametrize(
    "stays",
    [
        [("OLD", 0, 10), ("NEW", 10)],
        [("OLD", 0, 12), ("NEW", 12)],
        [("OLD", 0, 9), ("NEW", 11)],
        [("OLD", 0), ("NEW", 0)],
        [("OLD", 0)],
    ],
)
@pytest.mark.parametrize("follows_the_company", [True, False])
def test_a_rename_is_one_stay(market, stays, follows_the_company):
    write_members(market.folder, ("AAA", 0), ("BBB", 0), *stays)
    prices = rising(2)
    renamed = [CorporateAction.rename("OLD", DAYS[10], "NEW")]
    market.quote(prices if follows_the_company else prices[:10], "OLD", actions=renamed)
    market.quote(prices if follows_the_company else [None] * 10 + prices[10:], "NEW")
    market.quote(rising(1), "AAA")
    market.quote(rising(0), "BBB")
    market.settings["books"] = {
        "main": MOMENTUM | {"top": 1},
        "ranked": {"strategy": "top_ranked", "outlooks": "main", "top": 1, "rebalance": "daily"},
    }
    market.settings["books"]["ranked"]["keep_within"] = 1
    results = market.backtest(16, 3)
    for book in ("main", "ranked"):
        assert holdings(results, book).keys() == {"NEW"}
        assert {side for _, side, _ in trades(results, book)} == {"buy"}
    report = results.report(detail=False)
    assert (report["members"]["member_days"], report["members"]["unpriced_days"]) == (3 * 14, 0)
    assert report["equal_weight"]["symbols"] == 3
    held = (prices[16] / prices[3] + 116 / 103 + 1) / 3 - 1
    assert report["equal_weight"]["total_return"] == pytest.approx(held)


def test_a_renamed_member_keeps_its_history_once_the_old_ticker_is_past(market):
    write_members(market.folder, ("OLD", 0, 10), ("NEW", 10))
    market.quote(rising(1, 10), "OLD", actions=[CorporateAction.rename("OLD", DAYS[10], "NEW")])
    market.quote([None] * 10 + rising(1)[10:], "NEW")
    market.settings["books"]["main"] = MOMENTUM | {"lookback": 55}
    assert market.run(60).problems == []
    assert [one["outlook"] for one in market.results.records("outlooks")] == [160 / 105]


def test_a_member_that_was_renamed_before_the_warm_up_still_counts(market):
    write_members(market.folder, ("AAA", 0))
    with (market.folder / "members.csv").open("a") as file:
        file.write("\nOLD,1999-01-04,")
    long_ago = DAYS[0] - timedelta(days=700)
    renamed = [CorporateAction.rename("OLD", long_ago + timedelta(days=30), "NEW")]
    bars = make_bars([100] * 10, start=long_ago)
    market.plugins[0].bars = lambda self, symbol, start: market.histories[symbol]
    market.histories["OLD"] = History(bars, "as_traded", actions=renamed)
    for symbol in ("AAA", "NEW"):
        market.quote([100] * 6, symbol)
    market.settings["books"]["main"] = MOMENTUM
    members = market.backtest(5).report(detail=False)["members"]
    assert (members["member_days"], members["unpriced_days"]) == (12, 6)


@pytest.mark.parametrize("is_one_company", [True, False])
def test_a_ticker_with_two_stays_is_bought_only_while_its_bars_are_the_members(
    market, is_one_company
):
    write_members(market.folder, ("AAA", 0), ("TWICE", 0, 10), ("TWICE", 20))
    market.quote([100] * 30, "AAA")
    market.quote([100] * 30, "TWICE")
    earlier = (
        market.histories["TWICE"] if is_one_company else History(bars_of([7] * 10), "as_traded")
    )
    named = {}

    def histories(self, symbols, start, end, named_on):
        named.update(named_on)
        return {s: earlier if s in named_on else market.histories[s] for s in symbols}

    market.plugins[0].histories = histories
    market.plan = {(2, "TWICE"): "buy", (22, "TWICE"): "buy"}
    results = market.backtest(25)
    assert DAYS[0] <= named["TWICE"] < DAYS[10]
    assert trades(results) == [(3 if is_one_company else 23, "buy", "TWICE")]
    assert results.report(detail=False)["members"]["unpriced_days"] == (0 if is_one_company else 10)


def test_the_baseline_follows_the_members_in_a_backtest_and_a_sweep(market):
    write_members(market.folder, ("AAA", 0), ("LEAVES", 0, 5), ("JOINS", 7), ("UNPRICED", 0, 4))
    market.quote([100] * 12, "AAA")
    market.quote([100] * 3 + [110] * 3 + [99] * 6, "LEAVES")
    market.quote([90] * 3 + [100] * 6 + [120] * 3, "JOINS")
    market.settings["books"]["main"] = MOMENTUM
    results = market.backtest(11)
    report = results.report(detail=False)
    swept = market.project.sweep(DAYS[0], DAYS[11], grid={"top": [1, 2]}).report()
    for baseline in (report["equal_weight"], swept["baseline"]):
        assert (baseline["symbols"], baseline["total_return"]) == (3, pytest.approx(1.05 * 1.1 - 1))
    for one in (report, swept):
        assert one["members"]["unpriced_share"] == 4 / (12 + 5 + 5 + 4)
        assert "15.4% of member-days had no prices (4 of 26)." in one["notes"][0]
        assert "survivors" not in str(one["notes"])
    assert [(one.code, one.fault) for one in results.problems] == [("unpriced_members", False)]


@pytest.mark.parametrize(
    ("size", "exits", "last_join", "warns"),
    [
        (200, [300], 0, False),
        (200, [400], 0, True),
        (200, [-400, 400], 0, True),
        (200, [-900], 0, True),
        (200, [-900], -900, False),  # The list is only out of date.
        (20, [400], 0, False),  # So few members can go for years without an exit.
    ],
)
def test_the_warning_about_survivors_stays_for_days_far_from_any_exit(
    market, size, exits, last_join, warns
):
    rows = [f"S{number},1999-01-04," for number in range(size)]
    rows += [f"X{n},1999-01-04,{DAYS[0] + timedelta(days)}" for n, days in enumerate(exits)]
    rows.append(f"AAA,{DAYS[0] + timedelta(last_join)},")
    (market.folder / "members.csv").write_text("\n".join(["ticker,start_date,end_date", *rows]))
    market.quote([100] * 6, "AAA")
    market.settings["universe"]["symbols"] = ["AAA"]
    market.settings["books"]["main"] = MOMENTUM
    swept = market.project.sweep(DAYS[0], DAYS[5], grid={"top": [1, 2]}).report()
    for report in (market.backtest(5).report(detail=False), swept):
        assert ("survivors" in str(report["notes"])) == warns


def test_a_failed_fetch_and_a_list_without_any_prices_are_faults(market):
    write_members(market.folder, ("AAA", 0), ("BBB", 0))
    assert "2 of 2 members have no prices" in said(market.run(3).problems, faults=True)
    market.quote([100] * 6, "AAA")
    market.histories["BBB"] = OSError("down")
    assert faults(market.run(3)) == ["fetch_failed"]


def test_days_without_members_and_symbols_that_are_none_are_refused(market):
    write_members(market.folder, ("AAA", 20))
    market.quote([100] * 30, "AAA")
    with pytest.raises(InputError, match="No symbol is a member from"):
        market.backtest(10)
    market.settings["universe"]["symbols"] = ["BBB"]
    with pytest.raises(InputError, match="none of the symbols is ever a member"):
        market.backtest(25)


def test_the_commands_on_a_list_of_dates_added_with_a_missing_file(project):
    project.prices(**{s: random_walk(40, seed=n, start=DAYS[0]) for n, s in enumerate("BCD")})
    rows = [f"{s},Made up,{ISO[row]}" for s, row in {"A": 0, "B": 30, "C": 0, "D": 0}.items()]
    project.write("list.csv", "\n".join(["Symbol,Sector,Date added", *rows]))
    project.configure(
        '[universe]\nmembers = "list.csv"\nsectors = "list.csv"',
        '[books.rsi]\nstrategy = "rsi_revert"\n[models.m]\nprovider = "stand_in"',
        '[books.all]\nstrategy = "llm_portfolio"\nmodel = "m"\nsections = ["prices"]',
    )
    shown = " ".join(project("backtest", "--from", ISO[20], "--to", ISO[39]).output.split())
    project("compare", "--journal", "backtest.db", "--html", "page.html")
    for text in (shown, (project.folder / "page.html").read_text()):
        assert "28.6% of member-days had no prices (20 of 70)" in text
        assert "survivors" in text
    prompt = project("prompt", "--book", "all", "--as-of", ISO[25]).stdout
    assert [s for s in "ABCD" if f"<symbol {s}>" in prompt] == ["C", "D"]
    assert "B is no member" in project("prompt", "B", "--book", "all", "--as-of", ISO[25]).stderr
    checks = project.json("doctor")["checks"]
    assert "A: 1 of 4 members has no prices" in str(checks)


@needs_data
def test_no_book_buys_a_non_member_of_the_real_index(tmp_path):
    rows = [line.split(",") for line in (DATA / "members.csv").read_text().split()[1:]]
    settings = {
        "universe": {"members": str(DATA / "members.csv")},
        "data": {"bars": "files"},
        "feeds": {"files": {"bars": str(DATA / "wide")}},
        "books": {
            "momentum": {"strategy": "momentum", "top": 20},
            "ranked": {"strategy": "top_ranked", "outlooks": "momentum"},
            "turtle": {"strategy": "turtle"},
            "held": {"strategy": "buy_and_hold"},
        },
        "limits": {"max_positions": 100},
    }
    results = Project(settings, folder=tmp_path).backtest("2024-01-02", "2025-04-30")
    buys = {(t["symbol"], t["date"]) for t in results.records("trades") if t["side"] == "buy"}
    stays = {}
    for symbol, start, end in rows:
        stays.setdefault(symbol, []).append((start, end or "9999"))
    assert [(s, d) for s, d in buys if not any(a <= d < b for a, b in stays[s])] == []
    assert {"PLTR", "VST"} <= {symbol for symbol, _ in buys}

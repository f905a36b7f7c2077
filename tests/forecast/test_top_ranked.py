import random
import sys
from collections import Counter

import numpy as np
import pytest

from support.forecasts import DAYS, FRIDAYS, by_chance, forecast, outlooks_of, top_ranked, walks
from support.model_server import day_of
from support.project import without_ids
from support.real_data import DATA, needs_data
from trader_core import (
    Decision,
    InputError,
    PortfolioStrategy,
    Reply,
    Section,
    ServiceError,
    Strategy,
)
from trader_core.research import Project
from trader_core.testing import (
    answer,
    answer_all,
    answer_outlooks,
    check_plugin,
    flat_bars,
    make_portfolio,
    symbols_in,
)
from trader_plugins.strategies.top_ranked import TopRanked

FRIDAY = FRIDAYS[1]
MONDAY = DAYS[DAYS.index(FRIDAY) + 1]
LENGTH = DAYS.index(FRIDAY) + 4
FIRST = {"A": 5, "B": 4, "C": 0, "D": -1, "E": -4, "F": -5}
LATER = {symbol: -outlook for symbol, outlook in FIRST.items()}


@pytest.fixture
def turning(trader):
    """The model favours A and B in the first week, and then E and F."""
    trader.bars.update(dict.fromkeys(FIRST, flat_bars(LENGTH)))
    trader.model.script = turned
    return trader


def turned(request, **changed):
    outlooks = FIRST if day_of(request.user) <= str(FRIDAYS[0]) else LATER
    if day_of(request.user) == str(FRIDAY):
        outlooks = outlooks | changed
    return answer_outlooks({symbol: outlooks[symbol] for symbol in symbols_in(request.user)})


def orders(trader, book="top"):
    """By the day of deciding, what was bought (+) and sold (-)."""
    found = {}
    for one in trader.decisions(book):
        if one["outcome"] in ("filled", "pending"):
            sign = "+" if one["action"] == "buy" else "-"
            found.setdefault(one["date"], set()).add(sign + one["symbol"])
    return found


def both_ways(trader):
    for day in DAYS[:LENGTH]:
        trader.run(day)
    yield
    trader.backtest()
    yield


SWITCH = {"-A", "-B", "+E", "+F"}


def test_the_live_book_trades_on_its_source_the_same_evening(turning):
    turning.configure('live = "top"\n' + top_ranked() + forecast())
    for _ in both_ways(turning):
        assert orders(turning) == {str(DAYS[0]): {"+A", "+B"}, str(FRIDAY): SWITCH}
        first = {d["symbol"]: d for d in turning.decisions("top") if d["date"] == str(DAYS[0])}
        assert first["B"]["reason"] == "Ranked 2 of 6 by reader"
        assert turning.why(first["B"]["id"])["priority"] == -2
        assert outlooks_of(turning.results, "top") == {}


def test_a_holding_stays_while_it_ranks_well_enough(turning):
    turning.configure(top_ranked(extra="keep_within = 5") + forecast())
    turning.backtest()
    assert orders(turning)[str(FRIDAY)] == {"-A", "+F"}


def test_a_symbol_whose_entry_is_faulted_is_neither_bought_nor_sold(turning):
    turning.model.script = lambda request: turned(request, A=99, F=99)
    turning.configure(top_ranked(extra="keep_within = 2") + forecast())
    for _ in both_ways(turning):
        assert orders(turning) == {str(DAYS[0]): {"+A", "+B"}, str(FRIDAY): {"-B", "+E"}}


@pytest.mark.parametrize("failure", [ServiceError("down"), Reply("{", "max_tokens")])
@pytest.mark.parametrize("weekly", ["", "top", "reader", "top reader"])
def test_after_a_failed_call_the_rebalance_is_made_at_the_next_run(turning, failure, weekly):
    def script(request):
        if day_of(request.user) != str(FRIDAY) or "C" not in symbols_in(request.user):
            return turned(request)
        if isinstance(failure, Exception):
            raise failure
        return failure

    turning.model.script = script
    schedule = dict.fromkeys(weekly.split(), 'schedule = "weekly"\n')
    source = forecast(extra=schedule.get("reader", "") + "symbols_per_call = 3")
    turning.configure(top_ranked(extra=schedule.get("top", "") + "keep_within = 2") + source)
    for _ in both_ways(turning):
        placed = orders(turning)
        assert str(FRIDAY) not in placed
        assert {"-A", "-B"} & placed[str(MONDAY)]
        assert max(placed) == str(MONDAY)
        of_friday = [d for d in turning.decisions("top") if d["date"] == str(FRIDAY)]
        assert {d["fault"] for d in of_friday} == {"source_failed"}


def test_a_repeat_on_the_same_evening_makes_the_rebalance(turning):
    turning.configure(top_ranked() + forecast())
    for day in DAYS[: DAYS.index(FRIDAY)]:
        turning.run(day)
    turning.model.script = lambda request: 1 / 0
    turning.run(FRIDAY)
    turning.model.script = turned
    assert turning.run(FRIDAY).problems == []
    assert orders(turning)[str(FRIDAY)] == SWITCH


def test_a_weekly_model_is_asked_again_about_what_failed_and_nothing_else(turning):
    def script(request):
        if (day_of(request.user), symbols_in(request.user)) == (str(FRIDAY), ["C"]):
            raise TimeoutError
        return answer("hold")

    turning.model.script = script
    turning.configure('[books.llm]\nstrategy = "llm"\nmodel = "scripted"\nschedule = "weekly"')
    for _ in both_ways(turning):
        days = Counter(one["date"] for one in turning.decisions())
        assert days == {str(FRIDAYS[0]): 6, str(FRIDAY): 6, str(MONDAY): 1}


def test_ties_do_not_go_by_the_alphabet(trader):
    trader.bars.update({f"S{n:02}": flat_bars(2) for n in range(30)})
    trader.model.script = lambda r: answer_outlooks(dict.fromkeys(symbols_in(r.user), 0))
    trader.configure(top_ranked(top=5) + forecast())
    trader.backtest()
    bought = sorted(trade["symbol"] for trade in trader.trades())
    assert len(bought) == 5
    assert bought != sorted(trader.bars)[:5]


class Fixed(Strategy):
    name, version = "fixed", "1"

    def decide(self, moment):
        return Decision("hold", "Fixed.", outlook={"B": 1, "C": 3, "D": 2}.get(moment.symbol))


def test_a_blend_weighs_the_views_that_all_have_and_has_outlooks_of_its_own(turning):
    turning.install(Fixed)
    blend = top_ranked(outlooks="{ reader = 1, rule = 3 }", top=1)
    turning.configure(blend + forecast() + '[books.rule]\nstrategy = "fixed"')
    turning.run(DAYS[0])
    assert orders(turning) == {str(DAYS[0]): {"+C"}}
    of_reader, of_rule = np.array([1.5, 0.5, -0.5]) / 6, np.array([-1, 1, 0]) / 3
    blended = outlooks_of(turning.results, "top")
    assert [symbol for _, symbol in blended] == ["B", "C", "D"]
    assert list(blended.values()) == pytest.approx(0.3 * (of_reader + 3 * of_rule) / 4)


def test_any_portfolio_can_read_outlooks_and_cannot_trade_a_faulted_symbol(turning):
    seen = []

    class Everything(PortfolioStrategy):
        name, version, sources = "everything", "1", ("reader",)

        def allocate(self, portfolio):
            seen.append(portfolio.outlooks("reader"))
            return portfolio.rebalance(dict.fromkeys(portfolio.symbols, 10), "All.")

    turning.install(Everything)
    turning.model.script = lambda request: answer_outlooks({"A": 2, "B": -2, "C": 0})
    turning.configure('[books.top]\nstrategy = "everything"\n' + forecast())
    turning.run(DAYS[0])
    assert seen == [{"A": 0.1, "B": -0.1, "C": 0}]
    assert orders(turning) == {str(DAYS[0]): {"+A", "+B", "+C"}}


def test_a_change_of_the_source_starts_a_segment_and_its_old_outlooks_are_dropped(turning):
    daily = top_ranked(extra='rebalance = "daily"')
    turning.configure(daily + forecast())
    for day in DAYS[: DAYS.index(FRIDAYS[0]) + 1]:
        turning.run(day)
    turning.configure(daily + forecast(extra='guidance = "Dare."'))
    next_day = DAYS[DAYS.index(FRIDAYS[0]) + 1]
    turning.run(next_day)
    assert orders(turning)[str(next_day)] == SWITCH
    assert "its source reader (guidance" in str(turning.results.report(detail=False))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (top_ranked(outlooks='["raeder"]'), "no book 'raeder' to take outlooks from. Did you"),
        (top_ranked(outlooks='"top"'), "top reads top"),
        (top_ranked(outlooks='"b"') + top_ranked("b", '"top"'), "top reads b reads top"),
        (top_ranked(top=3) + "[limits]\nmax_positions = 2\n", "3 symbols, but max_positions is 2"),
        (top_ranked(extra="keep_within = 1"), "keep_within must be at least top"),
        (top_ranked(outlooks="{ reader = 0 }"), "outlooks.reader"),
        (top_ranked(outlooks="3"), "this should name books"),
    ],
)
def test_a_mistake_in_the_config_is_named(turning, config, message):
    turning.configure(config + forecast())
    with pytest.raises(InputError, match=message):
        turning.backtest()


def test_a_source_that_is_a_stand_in_cannot_drive_a_broker(project):
    project.prices(**walks(2))
    broker = '[broker]\nname = "alpaca"\n[limits]\nstop_loss_pct = 10'
    stand_in = '[models.m]\nprovider = "stand_in"'
    project.configure('live = "top"', top_ranked(), forecast(model="m"), stand_in, broker)
    assert "books.reader.model: a stand-in is not a model" in project("run", exits=2).stderr


def test_a_source_without_outlooks_is_named(turning):
    turning.configure(top_ranked() + '[books.reader]\nstrategy = "buy_and_hold"')
    assert [(p.code, p.book) for p in turning.backtest()] == [("no_outlooks", "top")]
    assert turning.trades("top") == []


def test_a_backtest_brings_the_sources_in_and_leaves_out_readers_of_models_unless_named(project):
    project.prices(**walks(4, days=5))
    rule = '[books.rsi]\nstrategy = "rsi_revert"\n[models.m]\nprovider = "stand_in"'
    project.configure(top_ranked(), forecast(model="m"), rule)
    loaded = Project.load()
    assert set(loaded.backtest(DAYS[0], DAYS[4]).equity()) & {"top", "rsi"} == {"rsi"}
    assert len(outlooks_of(loaded.backtest(DAYS[0], DAYS[4], books="top"))) == 20


@pytest.mark.parametrize("seed", range(3))
def test_daily_runs_trade_as_a_backtest_does_whatever_the_model_gets_wrong(trader, seed):
    def script(request):
        chance = random.Random(f"{seed} {request.user}").random()
        if chance < 0.08:
            raise ServiceError("down")
        reply = by_chance(request.user)
        return reply.replace('"outlook": ', '"outlook": 7', 1) if chance < 0.4 else reply

    trader.bars.update(walks(8, days=LENGTH))
    trader.model.script = script
    reader = top_ranked(top=3, extra='rebalance = "daily"\nkeep_within = 4')
    trader.configure(reader + forecast(extra="symbols_per_call = 4"))
    of_runs, of_backtest = (without_ids(trader.trades()) for _ in both_ways(trader))
    assert of_runs == of_backtest != []
    faulted = {(d["date"], d["symbol"]) for d in trader.decisions("reader") if d["fault"]}
    traded = {(day, one[1:]) for day, placed in orders(trader).items() for one in placed}
    assert faulted
    assert not faulted & traded


def test_the_test_kit_takes_views():
    strategy = TopRanked(TopRanked.Config(outlooks=["reader"], top=1))
    check_plugin(strategy)
    portfolio = make_portfolio(walks(2), outlooks={"reader": {"S00": -0.1, "S01": 0.2}})
    assert list(strategy.allocate(portfolio)) == ["S01"]


@needs_data
def test_it_picks_what_the_reference_does_on_real_prices(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(DATA.parent)
    import score_reference as reference

    books = {
        "top": {"strategy": "top_ranked", "outlooks": ["rsi"], "top": 10},
        "rsi": {"strategy": "rsi_revert"},
    }
    settings = {
        "data": {"bars": "files"},
        "feeds": {"files": {"bars": str(DATA / "wide")}},
        "account": {"cash": 10**8},
        "books": books,
    }
    results = Project(settings, folder=tmp_path).backtest("2024-01-02", "2024-12-31")
    table = results.outlooks(books="rsi").pivot(index="date", columns="symbol", values="outlook")
    views = dict(zip(table.index.strftime("%F"), reference.views(table.to_numpy()), strict=True))
    wanted = {}
    for one in results.records("decisions", books=["top"]):
        if one["weight_pct"] and one["reason"].startswith("Ranked"):
            wanted.setdefault(one["date"], []).append(table.columns.get_loc(one["symbol"]))
    assert len(wanted) == 53
    held = []
    for day, columns in wanted.items():
        held = reference.top_ranked(views[day], held, 10, 20)
        assert sorted(columns) == held, day


@pytest.mark.parametrize(
    "reply",
    ['{"outlooks": []}', '{"outlooks": [], "outlooks": []}', answer_outlooks({"E": -4, "F": -5})],
)
@pytest.mark.parametrize("schedule", ["daily", "weekly"])
def test_a_reply_with_little_that_is_usable_is_a_failed_call(turning, reply, schedule):
    turning.model.script = lambda r: reply if day_of(r.user) == str(FRIDAYS[0]) else turned(r)
    turning.configure(top_ranked() + forecast(extra=f'schedule = "{schedule}"'))
    turning.backtest(first=FRIDAYS[0])
    assert min(orders(turning)) == str(DAYS[DAYS.index(FRIDAYS[0]) + 1])


def test_one_entry_that_is_no_strict_json_stops_no_rebalance(turning):
    turning.model.script = lambda r: turned(r).replace('0, "reason": "Scripted."', '0, "a": NaN')
    turning.configure(top_ranked() + forecast())
    turning.run(DAYS[0])
    assert orders(turning) == {str(DAYS[0]): {"+A", "+B"}}


@pytest.mark.parametrize("trouble", ["entry", "call", "setup"])
def test_an_unmet_target_is_not_bought_on_a_failed_or_outdated_opinion(turning, trouble):
    thursday, friday, monday, tuesday = DAYS[:4]
    limit = "[limits]\nweekly_trades = 1\n"
    turning.configure(top_ranked(extra='rebalance = "monthly"') + forecast() + limit)
    turning.run(thursday)
    turning.run(friday)
    turning.model.script = lambda r: answer_outlooks(FIRST | {"B": 9})
    if trouble == "call":
        turning.model.script = lambda r: "{"
    if trouble == "setup":
        turning.model.script = lambda r: answer_outlooks(LATER)
        changed = forecast(extra='guidance = "Dare."')
        turning.configure(top_ranked(extra='rebalance = "monthly"') + changed + limit)
    turning.run(monday)
    assert "+B" not in orders(turning).get(str(monday), ())
    turning.model.script = lambda r: answer_outlooks(LATER if trouble == "setup" else FIRST)
    turning.run(tuesday)
    assert ("+B" in orders(turning).get(str(tuesday), ())) == (trouble != "setup")
    assert ("-A" in orders(turning).get(str(monday), ())) == (trouble == "setup")


def test_a_weekly_source_that_missed_its_day_is_not_traded_on(turning):
    turning.configure(top_ranked() + forecast(extra='schedule = "weekly"'))
    turning.backtest(skip=[FRIDAY])
    assert list(orders(turning)) == [str(FRIDAYS[0])]
    assert "source_failed" in {one["fault"] for one in turning.decisions("top")}


def test_a_holding_whose_model_gives_no_usable_outlook_is_kept(turning):
    def script(request):
        [symbol] = symbols_in(request.user)
        is_bad = symbol == "A" and day_of(request.user) > str(DAYS[0])
        return answer("hold", outlook=7 if is_bad else FIRST[symbol])

    turning.model.script = script
    turning.configure(top_ranked() + '[books.reader]\nstrategy = "llm"\nmodel = "scripted"')
    turning.backtest()
    assert orders(turning) == {str(DAYS[0]): {"+A", "+B"}}


def test_a_change_that_leaves_a_sources_outlooks_alone_keeps_its_views(turning):
    class Turning(Strategy):
        name, version = "turning", "1"

        def decide(self, moment):
            outlooks = FIRST if moment.day < MONDAY else LATER
            return Decision("hold", "Told to.", outlook=outlooks[moment.symbol])

    turning.install(Turning)
    books = top_ranked(extra='rebalance = "daily"') + '[books.reader]\nstrategy = "turning"\n'
    turning.configure(f'live = "reader"\n{books}')
    for day in DAYS[: DAYS.index(MONDAY)]:
        turning.run(day)
    turning.configure(f"{books}[limits]\nstop_loss_pct = 9")
    turning.run(MONDAY)
    assert list(orders(turning)) == [str(DAYS[0])]


def test_outlooks_of_the_same_evening_from_another_setup_are_not_traded(turning):
    turning.configure(forecast())
    turning.run(DAYS[0])
    turning.configure(top_ranked() + forecast(extra='guidance = "Dare."'))
    turning.run(DAYS[0])
    turning.run(DAYS[1])
    assert list(orders(turning)) == [str(DAYS[1])]


def test_a_repeated_run_gives_a_blend_the_outlooks_that_a_failure_had_cost(turning):
    turning.configure(top_ranked(outlooks='["reader", "twin"]') + forecast() + forecast("twin"))
    turning.run(FRIDAY)
    turning.model.script = lambda request: 1 / 0
    turning.run(MONDAY)
    turning.model.script = turned
    turning.run(MONDAY)
    assert {day for day, _ in outlooks_of(turning.results, "top")} == {str(FRIDAY), str(MONDAY)}


def test_a_book_that_becomes_a_forecast_sells_what_it_holds(turning):
    turning.configure('[books.reader]\nstrategy = "buy_and_hold"')
    turning.run(DAYS[0])
    turning.configure(forecast())
    turning.run(DAYS[1])
    turning.run(DAYS[2])
    assert Counter(trade["side"] for trade in turning.trades()) == {"buy": 6, "sell": 6}
    assert len(outlooks_of(turning.results)) == 12


class Flaky(Section):
    name, version, samples = "flaky", "1", ({"text": "Fine."},)

    def gather(self, context):
        return {"text": "Fine."} if context.symbol in "EF" else 1 / 0

    def render(self, facts):
        return facts["text"] or ""


@pytest.mark.parametrize("strategy", ["llm", "llm_portfolio", "forecast"])
def test_the_few_symbols_that_are_left_of_a_failed_day_are_not_bought(turning, strategy):
    scripts = {
        "llm": lambda r: answer("hold", outlook=-4 if symbols_in(r.user)[0] in "EF" else 77),
        "llm_portfolio": lambda r: answer_all(dict.fromkeys("EF", ("hold", None)), outlook=-4),
        "forecast": turned,
    }
    turning.install(Flaky)
    turning.model.script = scripts[strategy]
    source = forecast(sections='["flaky"]').replace('"forecast"', f'"{strategy}"')
    required = "[sections.flaky]\nrequired = true" if strategy == "forecast" else ""
    turning.configure(top_ranked() + source + required)
    turning.run(DAYS[0])
    assert {one["fault"] for one in turning.decisions("top")} == {"source_failed"}


def test_a_repeat_with_another_setup_trades_on_none_of_the_earlier_outlooks(turning):
    turning.model.script = lambda r: turned(r) if "A" in symbols_in(r.user) else 1 / 0
    turning.configure(top_ranked() + forecast(extra="symbols_per_call = 3"))
    turning.run(DAYS[0])
    turning.model.script = turned
    turning.configure(top_ranked() + forecast(extra='symbols_per_call = 3\nguidance = "Dare."'))
    turning.run(DAYS[0])
    assert orders(turning) == {}
    assert "A" not in {symbol for _, symbol in outlooks_of(turning.results)}


def test_a_day_without_its_sources_bars_does_not_clear_a_failure(turning):
    turning.bars.update({symbol: flat_bars(2) for symbol in "ABC"})
    turning.model.script = lambda r: turned(r) if day_of(r.user) == str(DAYS[0]) else 1 / 0
    own = forecast(extra='universe = { symbols = ["A", "B", "C"] }')
    turning.configure(top_ranked(extra='rebalance = "daily"') + own)
    turning.backtest(last=DAYS[3])
    faults = {d["fault"] for d in turning.decisions("top") if d["date"] == str(DAYS[3])}
    assert faults == {"source_failed"}

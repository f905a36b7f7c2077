"""From a share of equity to orders, and what stands when those cannot be placed at once."""

import subprocess
import sys
from decimal import Decimal

import pytest
from click.testing import CliRunner

from support.portfolios import allocate_as, both_ways, buy, sell, traded
from trader_core import Decision, Guard, InputError, PortfolioStrategy, Study
from trader_core.cli import main
from trader_core.testing import check_plugin, flat_bars, make_bars

DAYS = flat_bars(130).dates.tolist()


@pytest.fixture
def flat(trader):
    trader.bars.update({symbol: flat_bars(8) for symbol in "ABC"})
    return trader


def details(trader):
    acted = (d for d in trader.decisions() if d["action"] != "hold")
    return [(d["symbol"], d["outcome"], d["detail"]) for d in acted]


def test_adding_and_trimming_keep_the_average_price_the_stop_and_one_round_trip(trader):
    trader.bars["A"] = make_bars([100, 100, 125, 125, 125, 125])
    plan = {0: {"A": buy(20)}, 2: {"A": buy(50)}, 3: {"A": sell(25)}, 4: {"A": sell(0)}}
    allocate_as(trader, plan, "[limits]\nstop_loss_pct = 10")
    for day in DAYS[:5]:
        trader.run(day)
    [held] = trader.results.status()["books"][0]["positions"]
    assert float(held["average_price"]) == pytest.approx((200 * 100 + 220 * 125) / 420, abs=1e-4)
    assert (held["quantity"], Decimal(held["stop"])) == ("210", Decimal("112.5"))
    trader.run(DAYS[5])
    assert traded(trader) == [(1, "A", 200), (3, "A", 220), (4, "A", -210), (5, "A", -210)]
    [trip] = trader.results.records("round-trips")
    assert [float(trip[key]) for key in ("quantity", "cost", "gain")] == [420, 47_500, 5000]


def test_sales_pay_for_the_buys_of_the_same_open(flat):
    allocate_as(flat, {0: {"C": buy(100)}, 2: {"A": buy(100), "C": sell(0)}})
    for _ in both_ways(flat):
        assert traded(flat) == [(1, "C", 1000), (3, "C", -1000), (3, "A", 1000)]


def test_buys_beyond_the_cash_are_scaled_down_and_then_left(flat):
    allocate_as(flat, {0: {"A": buy(90), "B": buy(60)}}, "[limits]\nmax_position_pct = 75")
    for _ in both_ways(flat):
        assert traded(flat) == [(1, "A", 555), (1, "B", 444)]
        assert [d for _, _, d in details(flat)] == ["cut_to_cap, scaled_to_cash", "scaled_to_cash"]
        assert flat.results.status()["books"][0]["targets"] == {}


def test_a_target_stands_until_the_limits_allow_it(flat):
    plan = {0: {"A": buy(100)}, 1: {"A": sell(0), "B": buy(100)}}
    allocate_as(flat, plan, "[limits]\nmin_hold_days = 3")
    for _ in both_ways(flat):
        assert traded(flat) == [(1, "A", 1000), (5, "A", -1000), (5, "B", 1000)]
        assert details(flat)[1:] == [
            ("A", "blocked", "min_hold_days"),
            ("B", "blocked", "cash"),
            ("A", "filled", "standing_target"),
            ("B", "filled", "standing_target"),
        ]


@pytest.mark.parametrize("later", [Decision("hold", "No."), sell(0), Decision("buy", "", 7)])
def test_a_later_decision_or_a_fault_replaces_a_target(flat, later):
    plan = {0: {"A": buy(10), "B": buy(10)}, 1: {"B": later}}
    allocate_as(flat, plan, "[limits]\nweekly_trades = 1")
    for _ in both_ways(flat):
        assert traded(flat) == [(1, "A", 100)]


def test_a_stop_ends_a_target_that_the_market_has_filled_in_part(trader):
    trader.bars["A"] = make_bars([100, 80, 80, 80], open=[100, 125, 80, 80])
    allocate_as(trader, {0: {"A": buy(100)}}, "[limits]\nstop_loss_pct = 10")
    for _ in both_ways(trader):
        assert traded(trader) == [(1, "A", 800), (1, "A", -800)]


@pytest.mark.parametrize(("limit", "bought"), [("", 12), ("[limits]\nmax_positions = 10", 10)])
def test_weights_keep_to_max_positions_only_where_it_is_set(trader, limit, bought):
    trader.bars.update({f"S{number}": flat_bars(2) for number in range(12)})
    trader.configure(f'{limit}\n[books.all]\nstrategy = "buy_and_hold"')
    trader.backtest()
    assert len(trader.trades()) == bought


def test_a_symbol_without_a_bar_is_bought_once_it_has_one(trader):
    trader.bars.update(A=flat_bars(6), B=flat_bars(6)[3:])
    trader.configure('[books.a]\nstrategy = "fixed_weights"\nweights = { a = 60, b = 40 }')
    for _ in both_ways(trader):
        assert traded(trader) == [(1, "A", 600), (4, "B", 400)]


def test_a_missed_rebalance_happens_at_the_next_run_and_only_once(trader):
    trader.bars.update(A=make_bars([100] * 10 + [110] * 8 + [125] * 12), B=flat_bars(30))
    trader.configure('[books.a]\nstrategy = "fixed_weights"\nweights = { A = 50, B = 50 }')
    assert DAYS[20].month != DAYS[21].month
    for row in (0, 1, 19, 23, 23, 24, 25, 26):
        trader.run(DAYS[row])
    assert traded(trader)[2:] == [(24, "A", -50), (24, "B", 62)]


def test_a_late_bar_delays_a_rebalance_and_sells_nothing(trader):
    rising = make_bars(range(100, 130))
    trader.bars.update(A=rising[rising.dates != rising.dates[20]], B=flat_bars(30))
    trader.configure('[books.a]\nstrategy = "momentum"\ntop = 1\nlookback = 2\nskip = 0')
    for row in (18, 19, 20, 21, 22):
        trader.run(DAYS[row])
    assert {symbol for _, symbol, shares in traded(trader) if abs(shares) > 1} == {"A"}
    assert float(trader.results.status()["books"][0]["positions"][0]["quantity"]) > 800


@pytest.mark.parametrize(
    ("book", "bought"),
    [
        ('strategy = "turtle"', []),
        ('strategy = "fixed_weights"\nweights = { B = 60 }', ["B"]),
        ('strategy = "buy_and_hold"', ["A", "B", "C"]),
    ],
)
def test_another_setup_ends_the_targets_and_allocates_afresh(flat, book, bought):
    first = '[books.a]\nstrategy = "fixed_weights"\nweights = { A = 90 }'
    flat.configure(f"{first}\n[limits]\nweekly_trades = 0")
    flat.run(DAYS[0])
    flat.configure(f"[books.a]\n{book}")
    for day in DAYS[1:4]:
        flat.run(day)
    assert [symbol for _, symbol, _ in traded(flat)] == bought


def test_the_cap_makes_no_sale_of_a_weight_above_the_holding(trader):
    trader.bars["A"] = make_bars([100, 100, 130, 130])
    allocate_as(trader, {0: {"A": buy(25)}, 2: {"A": sell(100)}}, "[limits]\nmax_position_pct = 25")
    trader.backtest()
    assert details(trader)[1] == ("A", "no_trade", "below_target")


def test_guards_cut_an_add_and_go_on_watching_the_holding(trader):
    class Small(Guard):
        name, version = "small", "1"

        def review(self, moment, decision):
            is_large = decision.action == "buy" and decision.weight_pct > 30
            return decision._replace(weight_pct=30) if is_large else decision

    trader.install(Small)
    trader.bars["A"] = flat_bars(5)
    guards = "[guards.small]\n[guards.trailing_stop]\npct = 5"
    allocate_as(trader, {0: {"A": buy(10)}, 1: {"A": buy(50)}}, guards)
    for _ in both_ways(trader):
        assert traded(trader) == [(1, "A", 100), (2, "A", 200)]
        assert Decimal(trader.results.status()["books"][0]["positions"][0]["stop"]) == 95


@pytest.mark.parametrize(
    ("answer", "faults"),
    [
        (["A"], 3),
        ({"A": buy(10), "a": buy(10)}, 3),
        ({7: buy(10)}, 3),
        ({"A": 10}, 1),
        ({"A": buy(float("nan"))}, 1),
        ({"A": buy(101)}, 1),
        ({"A": buy(10)._replace(size_pct=50)}, 1),
    ],
)
def test_nonsense_from_allocate_is_a_fault_and_trades_nothing(flat, answer, faults):
    allocate_as(flat, {0: answer})
    flat.backtest()
    assert [d["fault"] for d in flat.decisions()] == ["invalid_decision"] * faults
    assert flat.trades() == []


def test_a_book_has_its_own_symbols_and_none_of_the_shared_limits(flat):
    flat.configure(
        '[universe]\nsymbols = ["A"]\n[limits]\nweekly_trades = 0\n[guards.sector_cap]\n'
        '[books.shared]\nstrategy = "buy_and_hold"\n[books.own]\nstrategy = "buy_and_hold"\n'
        'universe = { symbols = ["B", "C"] }\nlimits = { inherit = false }'
    )
    for _ in both_ways(flat):
        assert traded(flat) == [(1, "B", 500), (1, "C", 500)]
        assert {d["symbol"] for d in flat.decisions("shared")} == {"A"}
        assert "own has other symbols than shared." in flat.results.report()["notes"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("weights = { A = 60, TLT = 40 }", "TLT is not among its symbols"),
        ("weights = { A = 60, B = 50 }", "add up to 110%"),
        ("weights = { A = 0.6, B = 0.4 }", "write 60, not 0.6"),
        ('weights = { A = 60 }\nrebalance = "yearly"', "quarterly"),
    ],
)
def test_a_mistake_in_fixed_weights_is_named(flat, keys, message):
    flat.configure(f'[books.a]\nstrategy = "fixed_weights"\n{keys}')
    with pytest.raises(InputError, match=message):
        flat.run()


def test_every_comparison_shows_holding_the_same_symbols(project):
    project.prices(A=make_bars([100, 110, 132]), B=make_bars([50, 50, 45]), LATE=flat_bars(3)[1:])
    project.configure('[books.a]\nstrategy = "turtle"')
    report = project.json("backtest", "--from", DAYS[0], "--to", DAYS[2])
    assert (report["equal_weight"]["symbols"], report["equal_weight"]["total_return"]) == (
        3,
        pytest.approx(2 / 3 * (0.66 + 0.45) + 1.05 / 3 - 1),
    )
    assert "Holding all 3" in project("compare", "--journal", "backtest.db").stdout


class Peeking(PortfolioStrategy):
    name, version = "peeking", "1"

    def study(self, bars):
        return Study({"last": bars.close * 0 + bars.close[-1]})

    def allocate(self, portfolio):
        return {s: buy(10) for s in portfolio.symbols if portfolio.reading(s, "last") > 100}


class Counting(PortfolioStrategy):
    name, version, calls = "counting", "1", 0

    def allocate(self, portfolio):
        self.calls += 1
        return portfolio.rebalance({portfolio.symbols[0]: self.calls % 7}, "")


@pytest.mark.parametrize(("cheat", "cause"), [(Peeking, "looks ahead"), (Counting, "hidden state")])
def test_check_and_a_backtest_refuse_a_cheat(trader, cheat, cause):
    with pytest.raises(AssertionError, match=cause):
        check_plugin(cheat)
    trader.install(cheat)
    trader.bars["A"] = make_bars(range(100, 160))
    trader.configure(f'[books.a]\nstrategy = "{cheat.name}"')
    with pytest.raises(InputError, match=cause):
        trader.backtest()


def test_a_new_portfolio_plugin_passes_its_own_tests(project):
    project("new-plugin", "calm", "--kind", "portfolio")
    command = [sys.executable, "-m", "pytest", "-o", "pythonpath=src"]
    assert "3 passed" in subprocess.run(command, cwd="calm", capture_output=True, text=True).stdout


def test_buy_and_hold_invests_a_deposit_like_its_holdings(trader):
    trader.bars.update(A=make_bars([100, 100, *[150] * 6]), B=flat_bars(8))
    trader.configure('[books.a]\nstrategy = "buy_and_hold"')
    for day in DAYS[:4]:
        trader.run(day)
    result = CliRunner().invoke(main, ["deposit", "50000", "--journal", str(trader.journal)])
    assert result.exit_code == 0, result.output
    for day in DAYS[4:8]:
        trader.run(day)
    assert traded(trader) == [(1, "A", 500), (1, "B", 500), (5, "A", 200), (5, "B", 200)]

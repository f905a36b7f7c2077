"""The skill sheet finds an edge where it was planted, and agrees with other implementations."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest

from support import made_up_skill as made_up
from support.made_up_skill import Lab, is_blind
from support.outlooks import reference, sectors_of, wide_market
from support.project import Project as Folder
from support.real_data import DATA, needs_data
from support.signals import Market, long
from trader_core import Feed, Headline
from trader_core.research import Project, score

MARKET = Market(60, 400)
TRUTH = MARKET.truth
SECTORS = {symbol: f"Sector {number % 4}" for number, symbol in enumerate(MARKET.bars)}


@pytest.fixture(scope="module")
def prices(tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("prices"))
    folder.prices(**MARKET.bars)
    return folder.folder / "prices"


@pytest.fixture
def sheet_of(project, prices):
    return lambda edge, **options: score((MARKET.noise() + edge)[:-2], prices, **options)


def lasting(days):
    return sum(TRUTH.shift(-lag, fill_value=0) for lag in range(days))


@pytest.mark.parametrize(("days", "rebalance"), [(1, "daily"), (5, "weekly"), (40, "monthly")])
def test_an_edge_lasts_as_long_as_it_was_planted(sheet_of, days, rebalance):
    sheet = sheet_of(0.15 * lasting(days))
    assert (sheet.verdict, sheet["lasts_days"]) == ("skill", min(days, 20))
    assert sheet["answers"][1].endswith(f"so rebalance {rebalance}.")
    assert sheet.decay["score"][1] == pytest.approx(sheet.score)
    assert sheet.break_even_bps == sheet.costs["break_even_bps"][rebalance] > 0


def test_noise_gets_no_advice_and_intervals_that_mostly_cover_zero(sheet_of):
    sheet = sheet_of(0, sectors=SECTORS)
    assert (sheet.verdict, sheet["lasts_days"], sheet["findings"]) == ("undecided", None, [])
    bounds = pd.concat([sheet.decay, sheet.quantiles, sheet.slices, sheet.monthly])
    assert ((bounds["low"] < 0) & (bounds["high"] > 0)).mean() > 0.85
    assert "one slice in twenty" in repr(sheet)


@pytest.mark.parametrize(("side", "finding"), [(-1, "stocks to avoid"), (1, "stocks to buy")])
def test_an_edge_in_one_fifth_alone(sheet_of, side, finding):
    informed = (side * TRUTH + 4 * MARKET.noise(1)).rank(axis=1, pct=True) > 0.8
    sheet = sheet_of(10 * side * informed)
    assert sheet["findings"][0].startswith(f"It shows only in the {finding}")
    assert (side * sheet.quantiles["mean_return"]).idxmax() == 3 + 2 * side


def test_an_edge_in_one_sector(sheet_of):
    in_it = [sector == "Sector 2" for sector in SECTORS.values()]
    sheet = sheet_of(0.5 * TRUTH * in_it, sectors=SECTORS)
    sectors = sheet.slices.query("kind == 'sector'")
    assert list(sectors.index[sectors["low"] > 0]) == ["Sector 2"]
    assert sectors["score"] @ sectors["share"] == pytest.approx(sheet.score)
    assert "It is strongest in Sector 2." in sheet["findings"]


def test_an_edge_between_sectors_is_no_part_of_the_score(sheet_of):
    of_the_sector = TRUTH.T.groupby(SECTORS).transform("mean").T
    sheet = sheet_of(2 * of_the_sector, sectors=pd.Series(SECTORS))
    assert (sheet.verdict, sheet.slices["low"]["between sectors"] > 0.02) == ("undecided", True)


def test_a_copy_contributes_nothing_and_another_edge_keeps_its_score(project, prices):
    original, other = MARKET.signals(0.1), MARKET.signals(0.1, seed=1)
    books = {"original": original, "copy": 3 * original + 1, "other": other}
    sheet = score(pd.concat(books, names=["strategy"]), prices)
    assert sheet.contributions["score"]["copy"] == 0
    assert sheet.contributions["score"]["other"] == pytest.approx(sheet.score, rel=0.05)
    assert sheet["findings"][-1] == "It adds nothing that shows to copy."


@pytest.mark.parametrize("strategy", ["forecast", "llm"])
def test_an_edge_on_news_days_alone(project, strategy):
    has_news = np.random.default_rng(0).random(made_up.TRUTH.shape) < 0.3

    class Wire(Feed):
        name, version = "wire", "1"

        def news(self, symbol, as_of, limit):
            is_due = has_news[made_up.ROW[str(as_of.day)], made_up.SYMBOLS.index(symbol)]
            return [Headline("Made up", as_of.time)] if is_due else []

    lab = Lab(project)
    lab.plugins, lab.settings["data"] = [Wire], {"bars": "files", "news": "wire"}
    lab.books["reader"] |= {"strategy": strategy, "sections": ["prices", "news"]}
    lab.minds["big"] = lambda user, row: (
        made_up.noise(row) + 1.5 * made_up.TRUTH[row] * has_news[row] * (not is_blind(user))
    )
    lab.backtest(last=59)
    sheet = lab.results.skill()
    assert list(sheet.slices.index[sheet.slices["low"] > 0]) == ["with news"]
    assert sheet.slices["share"]["with news"] == pytest.approx(has_news[:58].mean())
    assert "It is stronger with news than without." in sheet["findings"]


def test_ties_stay_together_and_a_crowd_of_zeros_is_the_middle_fifth(project, prices):
    views = MARKET.signals(1)
    sheet = score(np.sign(views) * (views.abs() > 2.2), prices)
    returns = sheet.quantiles["mean_return"]
    assert returns[1] < -0.01 < returns[3] < 0.01 < returns[5]


def real_signals(days, edge=0.08):
    dates, opens, closes = wide_market()
    opens, closes = (table.set_axis(pd.to_datetime(dates)) for table in (opens, closes))
    returns = (opens.shift(-2) / opens.shift(-1) - 1).drop(columns="SPY")
    ahead = sum(returns.shift(-lag) for lag in range(days)) / returns.std()
    noise = np.random.default_rng(0).standard_normal(returns.shape)
    return (edge * ahead + noise)[600:1000].rename_axis(index="date"), opens, closes


@needs_data
@pytest.mark.parametrize("decimals", [9, 1])
def test_rank_ic_and_quantiles_are_those_of_alphalens(project, decimals):
    signals, opens, _ = real_signals(1)
    signals = signals.round(decimals).mask(np.random.default_rng(1).random(signals.shape) < 0.1)
    with warnings.catch_warnings(action="ignore"):
        from alphalens import performance, utils

        data = utils.get_clean_factor_and_forward_returns(
            long(signals), opens.shift(-1), periods=[1]
        )
        rank_ic = performance.factor_information_coefficient(data)["1D"].mean()
        returns = performance.mean_return_by_quantile(data)[0]["1D"]
    sheet = score(signals, DATA / "wide")
    assert sheet.rank_ic == pytest.approx(rank_ic, abs=1e-9)
    assert list(sheet.quantiles["mean_return"]) == pytest.approx(list(returns), abs=1e-9)


@needs_data
def test_decay_is_the_references(project):
    signals, opens, closes = real_signals(5)
    sectors = sectors_of(signals.columns)
    known = {symbol: name for symbol, name in zip(signals, sectors, strict=True) if name}
    sheet = score(signals, DATA / "wide", benchmark="SPY", sectors=known)
    theirs = reference()
    tables = [table[signals.columns].to_numpy()[:1002] for table in (opens, closes)]
    _, controls = theirs.inputs(*tables, closes["SPY"].to_numpy()[:1002])
    for day in (1, 4, 20):
        outcomes = theirs.outcomes(*tables, later=day - 1)[600:]
        daily = theirs.scores(signals.to_numpy(), outcomes, controls[600:], sectors)
        assert sheet.decay["score"][day] == pytest.approx(np.nanmean(daily), abs=1e-9)


@needs_data
@pytest.mark.parametrize("days", [1, 5])
def test_a_backtest_at_the_break_even_cost_ends_level_with_holding_all(project, days):
    signals, _, _ = real_signals(days)
    signals.to_csv("signals.csv")
    sheet = score(signals, DATA / "wide")
    top = {"strategy": "top_ranked", "outlooks": "mine", "top": 20, "rebalance": sheet["rebalance"]}

    def lead_and_turnover(cost):
        settings = {
            "universe": {"symbols": list(signals)},
            "data": {"bars": "files"},
            "feeds": {"files": {"bars": str(DATA / "wide")}},
            "account": {"cash": 1_000_000, "slippage_bps": round(cost, 2)},
            "books": {"top": top, "mine": {"strategy": "signals", "file": "signals.csv"}},
        }
        report = Project(settings).backtest(signals.index[0], signals.index[-1]).report(skill=False)
        [book], held = report["books"], report["equal_weight"]
        return np.log((1 + book["total_return"]) / (1 + held["total_return"])), book["turnover"]

    (free, turnover), (at_the_cost, _) = map(lead_and_turnover, (0, sheet.break_even_bps))
    assert abs(at_the_cost) < 0.1 * free
    assert turnover == pytest.approx(sheet.costs["yearly_turnover"][sheet["rebalance"]], rel=0.1)


def test_the_sheet_fits_one_screen_and_its_text_stays_text(project, prices):
    name = "<b>\x1b[31m"
    sectors = "".join(f"{symbol},{name}{at % 11}\n" for at, symbol in enumerate(MARKET.bars))
    project.write("sectors.csv", f"symbol,sector\n{sectors}")
    MARKET.signals(0.1).to_csv("signals.csv")
    options = "--prices", prices, "--sectors", "sectors.csv", "--html", "sheet.html"
    shown = project("score", "signals.csv", *options).stdout
    assert re.match(r"signals \(unverified\) shows skill.*\nThe edge lasts.*\nTrading its", shown)
    assert len(shown.splitlines()) <= 32
    assert max(map(len, shown.splitlines())) <= 80
    in_a_notebook = score("signals.csv", prices, sectors="sectors.csv")._repr_html_()
    for page in ((project.folder / "sheet.html").read_text(), in_a_notebook):
        assert (page.count("<svg"), "<b>" in page, "<script" in page) == (3, False, False)
    assert "\x1b" not in shown
    assert "body {" not in in_a_notebook


def test_a_book_without_outlooks_and_an_unknown_book_are_told_so(project):
    project.prices(**made_up.BARS)
    project.configure('[books.hold]\nstrategy = "buy_and_hold"')
    project.run(made_up.DAYS[0])
    assert project("skill").stdout == "hold has no skill score: no outlook has been given.\n"
    assert "has no book 'hodl'" in project("skill", "hodl", exits=2).stderr

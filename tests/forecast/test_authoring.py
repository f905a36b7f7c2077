"""The checks, the recipes and the new package, for forecasts and the portfolios that read them."""

import random
import re
import runpy
from pathlib import Path

import pytest

from support.forecasts import DAYS, by_chance, forecast, walks
from trader_core import Decision, ForecastStrategy, PortfolioStrategy
from trader_core.testing import (
    check_plugin,
    flat_bars,
    make_bars,
    make_moment,
    symbols_in,
)
from trader_plugins.strategies.forecast import Forecast

RECIPES = (Path(__file__).parents[2] / "docs/how-to/plugin-recipes.md").read_text(encoding="utf-8")


def follow_recipe(project, heading, *config):
    text = RECIPES.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    parts = dict(re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL))
    project.write("mine.py", parts["python"])
    project.configure('plugins = ["mine.py"]', *config, parts["toml"])
    assert [row["passed"] for row in project.json("check", "mine")] == [True]


def test_the_recipe_of_a_forecast(project, model):
    model.script = by_chance
    project.prices(CALM=flat_bars(3), JUMPY=make_bars([100, 100, 110]))
    follow_recipe(project, "A forecast of your own", model.table())
    project.run(DAYS[2])
    assert list(map(symbols_in, model.prompts)) == [["JUMPY"]]
    assert model.received("POST")[0].json["system"].startswith("Each stock has just moved")
    assert "would not ask about CALM" in project("prompt", "CALM", "--as-of", DAYS[2]).stderr


def test_the_recipe_of_a_portfolio_that_reads_outlooks(project, model):
    model.script = by_chance
    project.prices(**walks(6, days=3))
    follow_recipe(project, "Trade on another book's outlooks", model.table(), forecast(model="m"))
    project.run(DAYS[2])
    outlooks = {row["symbol"]: row["outlook"] for row in project.json("export", "outlooks")}
    weights = {
        d["symbol"]: d["weight_pct"] or 0 for d in project.json("decisions", "--book", "tilted")
    }
    assert sum(weights.values()) == pytest.approx(100)
    assert outlooks[max(weights, key=weights.get)] == max(outlooks.values())


def test_a_new_forecast_passes_its_own_tests(project, trader, monkeypatch):
    project("new-plugin", "overdone", "--kind", "forecast")
    monkeypatch.syspath_prepend(project.folder / "overdone/src")
    recorded = project.folder / "overdone/src/trader_overdone/fingerprints.json"
    before = recorded.read_text()
    tests = runpy.run_path(project.folder / "overdone/tests/test_overdone.py")
    tests["test_it_passes_the_checks"]()
    tests["test_a_weak_outlook_counts_as_no_view"](trader)
    assert recorded.read_text() == before


def test_top_ranked_is_described_and_checked_without_a_config(project):
    [row] = project.json("plugins", "top_ranked")
    assert (row["settings"][0]["default"], row["sample"]) == ("required", None)
    assert [row["passed"] for row in project.json("check", "top_ranked")] == [True]


class Contrary(Forecast):
    __module__ = "nowhere"  # So that no fingerprint is recorded beside the tests.
    name, version = "contrary", "1"

    def decide(self, moment):
        assert moment.position is None
        return moment.advice._replace(outlook=-moment.advice.outlook)


def test_a_forecast_is_checked_with_outlooks_and_without_a_position():
    check_plugin(Contrary)
    moment = make_moment(flat_bars(5), advice=Decision("hold", "", outlook=2))
    assert Contrary(Contrary.Config(model="m")).decide(moment).outlook == -2


def test_instructions_that_never_reach_the_model_fail_the_check():
    class Deaf(ForecastStrategy):
        __module__ = "nowhere"
        name, version = "deaf", "1"

        def instructions(self):
            return "Forecast."

    config = Deaf.Config(model="m", sections=(), instructions={"text": "Be wary."})
    with pytest.raises(AssertionError, match="never reaches the model"):
        check_plugin(Deaf(config))


@pytest.mark.parametrize(
    ("outlook", "message"),
    [
        (lambda portfolio, symbol: random.random(), "depends on chance: .*`own_outlooks`"),
        (lambda portfolio, symbol: portfolio.outlooks("a")[symbol], "own_outlooks: KeyError"),
        (lambda portfolio, symbol: portfolio.market.bars(symbol).close.mean(), "days back"),
    ],
    ids=["chance", "a missing view", "old bars"],
)
def test_the_checks_try_own_outlooks(outlook, message):
    class Blend(PortfolioStrategy):
        name, version, sources = "blend", "1", ("a",)

        def own_outlooks(self, portfolio):
            return {symbol: outlook(portfolio, symbol) for symbol in portfolio.symbols}

        def allocate(self, portfolio):
            return None

    with pytest.raises(AssertionError, match=message):
        check_plugin(Blend)

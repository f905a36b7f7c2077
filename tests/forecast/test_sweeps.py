import pytest

from support.forecasts import DAYS, by_chance, forecast, top_ranked, walks
from support.model_server import day_of
from trader_core import InputError, Reply
from trader_core.research import Project

LAST = 14
SWEEP = ["sweep", "--from", DAYS[0], "--to", DAYS[LAST], "--grid", "top=1,3"]


@pytest.fixture
def configure(project, model):
    model.script = by_chance
    project.prices(**walks(6, days=LAST + 1))

    def configure(top=2, extra="", account=""):
        reader = top_ranked(top=top, extra=extra)
        project.configure(reader, forecast(model="m"), model.table(), f"[account]\n{account}")

    configure()
    return configure


@pytest.mark.parametrize("schedule", ["daily", "weekly"])
def test_each_setting_ends_as_its_backtest_does_and_the_source_is_asked_once(
    model, configure, schedule
):
    failed_friday = str(next(day for day in DAYS[3:] if day.weekday() == 4))
    model.script = lambda user: Reply("{") if day_of(user) == failed_friday else by_chance(user)
    extra = f'schedule = "{schedule}"'
    configure(extra=extra)
    grid = {"top": [1, 3], "account.slippage_bps": [0, 100]}
    swept = Project.load().sweep(DAYS[0], DAYS[LAST], grid=grid, max_cost=10, warn=False)
    assert swept.equity().iloc[-1].nunique() == 4
    for (top, bps), equity in swept.equity().items():
        configure(top, extra, f"slippage_bps = {bps}")
        alone = Project.load().backtest(DAYS[0], DAYS[LAST], books="top", warn=False)
        assert list(equity) == list(alone.equity()["top"])
    assert len(model.prompts) == LAST + 1


def test_a_sweep_asks_before_it_spends_and_carries_its_sources_labels(project, model, configure):
    assert "Not confirmed" in project(*SWEEP, input="n\n", exits=2).stderr
    assert "needs all its sources' days" in project(*SWEEP, "-y", "--max-cost", 0, exits=2).stderr
    assert model.prompts == []
    report = project.json(*SWEEP, "--yes")
    assert "it may remember what happened" in report["answers"][0]
    assert report["model_cost"] > 0


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"slippage_bps": [1]}, "is written account.slippage_bps"),
        ({"account.slippage_bps": [-1]}, "account.slippage_bps"),
        ({"account.slipage_bps": [1]}, "Did you mean 'slippage_bps'"),
        ({"account.currency": ["EUR"]}, "cannot vary"),
    ],
)
def test_a_mistake_in_a_key_of_the_account_is_named(configure, grid, message):
    with pytest.raises(InputError, match=message):
        Project.load().sweep(DAYS[0], DAYS[LAST], grid=grid)

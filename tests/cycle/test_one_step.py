"""Daily runs and a backtest are the same thing, and neither knows the future."""

import csv
import shutil

import numpy as np
import pytest

from support.project import (
    LLM_BOOK,
    RULE_BOOKS,
    STAND_IN,
    assert_books_equal_their_events,
    event_kinds,
    prompt_hashes,
    without_ids,
)
from support.real_data import DATA, needs_data
from trader_core import Bars, Decision, History, Strategy, Study
from trader_core.testing import random_walk

LIMITS = (
    "[limits]\nmax_positions = 3\nstop_loss_pct = 4\nmin_hold_days = "
    "2\ncooldown_days = 2\nweekly_trades = 3\n"
)
BACKTEST = ("--journal", "backtest.db")


def sessions(path, first, count):
    with path.open() as file:
        return [row[0] for row in list(csv.reader(file))[1:] if row[0] >= first][:count]


def assert_runs_equal_a_backtest(project, days, skipped=()):
    project.run(*(day for day in days if day not in skipped))
    skips = [word for day in skipped for word in ("--skip", day)]
    project("backtest", "--from", days[0], "--to", days[-1], "--all", *skips)

    trades = without_ids(project.json("trades"))
    assert len(trades) > 10
    assert trades == without_ids(project.json("trades", *BACKTEST))
    acted = [d for d in project.json("decisions") if d["action"] != "hold" or d["book"] == "llm"]
    assert without_ids(acted) == without_ids(project.json("decisions", *BACKTEST))
    assert project.json("export", "equity") == project.json("export", "equity", *BACKTEST)
    assert prompt_hashes("trader.db") == prompt_hashes("backtest.db") != {}
    assert_books_equal_their_events(project.journal)


@pytest.mark.parametrize("skipped", [(), (3, 10, 11, 12, 13, 24)])
def test_daily_runs_equal_a_backtest_on_made_up_bars(project, skipped):
    bars = {symbol: random_walk(340, seed=seed) for seed, symbol in enumerate("ABCD")}
    project.prices(**bars)
    project.configure('live = "llm"', LIMITS, STAND_IN, LLM_BOOK, RULE_BOOKS)
    days = [str(day) for day in bars["A"].dates[-30:]]
    assert_runs_equal_a_backtest(project, days, [days[index] for index in skipped])


@needs_data
@pytest.mark.parametrize(
    "skipped", [(), ("2020-08-06", "2020-08-07", "2020-08-28", "2020-08-31", "2020-09-01")]
)
def test_sixty_runs_equal_a_backtest_across_a_real_split_and_dividends(project, skipped):
    shutil.copytree(DATA / "as-traded", project.folder / "prices")
    project.configure('live = "llm"', LIMITS, STAND_IN, LLM_BOOK, RULE_BOOKS)
    assert_runs_equal_a_backtest(
        project, sessions(DATA / "as-traded/AAPL.csv", "2020-07-06", 60), skipped
    )
    assert set(event_kinds(project.journal)) >= {"split", "dividend", "stop"}


@needs_data
def test_all_980_reference_fills(project):
    with (DATA / "expected-trades.csv").open() as file:
        expected = list(csv.DictReader(file))
    project.configure(
        f"[universe]\nsymbols = {sorted({row['symbol'] for row in expected})}",
        "[account]\ncash = 10000000\nslippage_bps = 0\n[limits]\nmax_positions = 50",
        f'[data]\nbars = "files"\n[feeds.files]\nbars = "{DATA / "prices"}"',
        *(f'[books.{name}]\nstrategy = "{name}"' for name in {row["strategy"] for row in expected}),
    )
    project("backtest", "--from", "2015-01-02", "--to", "2024-12-31")
    fills = [
        (t["book"], t["symbol"], t["date"], t["side"], float(t["price"]))
        for t in project.json("trades", *BACKTEST)
    ]
    assert len(expected) == 980
    assert sorted(fills) == sorted(
        (*list(row.values())[:4], float(row["price"])) for row in expected
    )


@needs_data
def test_sixty_runs_of_an_llm_book_and_three_shadows_on_the_real_files(project, model):
    model.script = lambda user: '{"action": "buy", "confidence": 0.7, "reason": "Scripted."}'
    kinds = ("news", "analyst", "earnings")
    project.configure(
        'live = "llm"\n[universe]\nsymbols = ["AAPL", "CRM", "JNJ"]\nbenchmark = "SPY"',
        '[data]\nbars = "files"\n' + "".join(f'{kind} = "files"\n' for kind in kinds),
        f'[feeds.files]\nbars = "{DATA / "prices"}"\n'
        + "".join(f'{k} = "{DATA / k}.csv"\n' for k in kinds),
        model.table(),
        LLM_BOOK,
        RULE_BOOKS,
    )
    project.run(*sessions(DATA / "prices/SPY.csv", "2025-01-21", 60))
    assert project.json("verify") == {
        "rebuilt": 180,
        "stored_only": 0,
        "mismatched": 0,
        "mismatches": [],
    }
    apple = [prompt for prompt in model.prompts if prompt.startswith("Symbol: AAPL")][-1]
    assert "not available" not in apple
    assert "Ratings as of 2025-02-24: strong buy 7, buy 21, hold 14, sell 2, strong sell 2" in apple
    assert "Next earnings date: 2025-05-01" in apple
    assert not any(
        "2026" in prompt.split("<analyst>")[1].split("</analyst>")[0] for prompt in model.prompts
    )
    assert [book["name"] for book in project.json("compare")["books"]] == [
        "llm",
        "rsi",
        "bollinger",
        "turtle",
    ]


def test_nothing_dated_after_a_day_changes_what_was_decided_on_it(project):
    bars = random_walk(330, seed=3)
    day, later = bars.day(319), bars.day(320)
    kinds = ("news", "analyst")
    project.configure(
        '[data]\nbars = "files"\n' + "".join(f'{kind} = "files"\n' for kind in kinds),
        '[feeds.files]\nbars = "prices"\n' + "".join(f'{kind} = "{kind}.csv"\n' for kind in kinds),
        STAND_IN,
        LLM_BOOK,
        RULE_BOOKS,
    )

    def decided(factor, future):
        scale = np.where(bars.dates > np.datetime64(day), factor, 1)
        project.prices(A=Bars(bars.dates, *(column * scale for column in bars.columns())))
        project.write(
            "news.csv",
            f"symbol,published_at,headline\nA,{day}T15:00:00Z,Known\nA,{day}T22:00:00Z,{future}\n",
        )
        project.write(
            "analyst.csv",
            f"symbol,as_of,strong_buy,buy,hold,sell,strong_sell\nA,{day},1,1,1,1,1\nA,{later},{len(future)},0,0,0,0\n",
        )
        project("backtest", "--from", bars.day(290), "--to", bars.day(-1), "--all")
        keys = ("book", "date", "action", "reason", "quantity", "stop")
        decisions = [
            [d[key] for key in keys] for d in project.json("decisions", "--to", day, *BACKTEST)
        ]
        return decisions, prompt_hashes("backtest.db")

    (before, old), (after, new) = decided(1, "Calm"), decided(0.7, "Disaster")
    assert before == after
    assert [old[key] == new[key] for key in old] == [when <= str(day) for _, when, _ in old]


def test_a_later_split_does_not_reach_back_into_a_study(trader):
    class Cheap(Strategy):
        name, version = "cheap", "1"

        def study(self, bars):
            return Study({}, entries=bars.close < 50)

        def decide(self, moment):
            return Decision("buy", "Under 50.")

    bars = random_walk(10)
    scale = np.where(np.arange(10) >= 7, 0.25, 1)
    trader.bars["A"] = History(
        Bars(bars.dates, *(c * scale for c in bars.columns())), "as_traded", {bars.day(7): 4}
    )
    trader.install(Cheap)
    trader.configure('[books.cheap]\nstrategy = "cheap"')
    trader.backtest()
    assert trader.decisions()[0]["date"] == str(bars.day(7))

"""On real prices with gaps, stale opens and changing members, the scores are the reference's."""

import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.outlooks import Reversal, reference, sectors_of, skills, telling, wide_market
from support.real_data import DATA, needs_data
from trader_core.analysis.memory import remembered_days
from trader_core.journal.hindsight import Tried
from trader_core.research import Project

pytestmark = needs_data
FIRST, LAST = 900, 1020  # On one of these days, two returns differ by 1e-16.
WORDS = {1: ("skill", "ahead"), 0: ("undecided", "undecided"), -1: ("backwards", "behind")}


def with_stale_opens(file, days):
    """Make each of these days' opens repeat the close before."""
    bars = pd.read_csv(file, index_col="Date")
    bars.loc[days, "Open"] = bars["Close"].shift().loc[days]
    bars["High"], bars["Low"] = (
        bars[["Open", "High", "Low"]].agg(f, axis=1) for f in ("max", "min")
    )
    file.unlink()
    bars.to_csv(file)


@pytest.mark.parametrize(
    ("benchmark", "has_sectors", "has_members"),
    [("SPY", True, True), ("SPY", False, False), (None, True, False)],
)
def test_scores_bounds_and_verdicts(tmp_path, benchmark, has_sectors, has_members):
    days, opens, closes = wide_market()
    spy, symbols = closes.pop("SPY").to_numpy(), list(closes)
    opens, closes = (table[symbols].to_numpy(copy=True) for table in (opens, closes))
    shutil.copytree(DATA / "wide", tmp_path / "prices")
    for column, rows in ((0, range(930)), (1, [940]), (2, [880, 881]), (3, range(950, 958))):
        opens[rows, column] = closes[rows, column] = np.nan
        file, gone = tmp_path / f"prices/{symbols[column]}.csv", {days[row] for row in rows}
        lines = [line for line in file.read_text().splitlines() if line[:10] not in gone]
        file.unlink()
        file.write_text("\n".join(lines))
    for column, rows in ((4, range(1, LAST)), (5, range(893, 960)), (6, range(880, LAST, 2))):
        opens[rows, column] = closes[np.subtract(rows, 1), column]
        with_stale_opens(tmp_path / f"prices/{symbols[column]}.csv", [days[row] for row in rows])
    stays = dict.fromkeys(range(len(symbols)), (0, len(days) - 1))
    if has_members:
        stays |= {7: (0, 950), 8: (935, len(days) - 1), 9: (910, 990)}
    listed = [
        f"{symbols[at]},{days[joins]},{days[leaves]}" for at, (joins, leaves) in stays.items()
    ]
    (tmp_path / "members.csv").write_text("\n".join(["ticker,start_date,end_date", *listed]))
    sectors = sectors_of(symbols) if has_sectors else [None] * len(symbols)
    if not benchmark:
        spy = np.append(1, np.cumprod(1 + np.nanmean(closes[1:] / closes[:-1] - 1, axis=1)))

    theirs, random = reference(), np.random.default_rng(0)
    _, controls = theirs.inputs(opens[: LAST + 1], closes[: LAST + 1], spy[: LAST + 1])
    outcome = theirs.outcomes(opens[: LAST + 1], closes[: LAST + 1])
    views = {"reversal": (opens / closes)[: LAST + 1]}
    for name, edge in (("sharp", 15), ("blind", 0), ("wrong", -15)):
        noisy = np.round(edge * np.nan_to_num(outcome) + random.normal(0, 2, outcome.shape))
        mishap = random.choice([0, np.nan, np.inf], noisy.shape, p=[0.9, 0.05, 0.05])
        views[name] = noisy + mishap
    views["blind"][960:967, :90] = views["sharp"][980:986, 10:20] = np.inf
    settings = {
        "live": "sharp",
        "universe": {
            "symbols": symbols,
            "benchmark": benchmark,
            "members": "members.csv" if has_members else None,
            "sectors": {s: name for s, name in zip(symbols, sectors, strict=True) if name} or None,
        },
        "data": {"bars": "files"},
        "feeds": {"files": {"bars": "prices"}},
        "books": {name: {"strategy": name} for name in views},
    }
    plugins = [Reversal, *(telling(n, days, symbols, views[n]) for n in list(views)[1:])]
    results = Project(settings, folder=tmp_path, plugins=plugins).backtest(
        days[FIRST], days[LAST], skip=[days[1000]], warn=False
    )
    report = results.report(detail=False)

    for table in views.values():
        table[np.isinf(table) | np.isnan(closes[: LAST + 1])] = table[1000] = table[:FIRST] = np.nan
        for column, (joins, leaves) in stays.items():
            table[:joins, column] = table[leaves:, column] = np.nan

    def assert_equal(found, daily, kind):
        words, low, high = theirs.verdict(daily, tests=7)
        expected = np.nanmean(daily), low[-1], high[-1], len(words)
        assert [found[key] for key in ("score", "low", "high", "days")] == pytest.approx(
            expected, abs=1e-9, rel=0
        )
        assert found["verdict"] == WORDS[words[-1]][kind]
        least = sys.modules["skill_reference"].detectable(
            found["symbols"], 126, 7, np.nanstd(daily, ddof=1)
        )
        assert found["detectable"]["six_months"] == pytest.approx(least)

    for name, found in skills(report).items():
        assert_equal(found, theirs.scores(views[name], outcome, controls, sectors), 0)
    for pair in report["skill_pairs"]:
        both = views[pair["book"]], views["sharp"]
        shared = (np.where(np.isnan(sum(both)), np.nan, one) for one in both)
        shadow, live = (theirs.scores(one, outcome, controls, sectors) for one in shared)
        assert_equal(pair, shadow - live, 1)
    assert len(report["skill_pairs"]) == 3
    assert {one["verdict"] for one in skills(report).values()} == {
        word for word, _ in WORDS.values()
    }


@given(st.integers(0, 2**32), st.integers(0, 150), st.floats(0, 0.1))
def test_the_days_that_a_twin_takes_out(seed, known, strength):
    random = np.random.default_rng(seed)
    scores = random.normal(0, 0.1, random.integers(150))
    scores[:known] += strength
    scores[random.random(len(scores)) < 0.05] = np.nan
    assert remembered_days(scores) == reference().remembered_days(scores)


@given(st.integers(1, 50), st.lists(st.integers(1, 2000), max_size=60))
def test_the_count_of_tests(tests, looks):
    found = Tried(looks={str(number): new for number, new in enumerate(looks)}).tests(tests)
    assert found == pytest.approx(reference().tests_after(tests, looks), rel=1e-12)

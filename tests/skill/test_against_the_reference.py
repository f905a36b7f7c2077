"""On real prices with gaps and a late listing, the scores are an independent implementation's."""

import shutil

import numpy as np
import pytest

from support.outlooks import Reversal, reference, skills, telling, wide_market
from support.real_data import DATA, needs_data
from trader_core.research import Project

pytestmark = needs_data
FIRST, LAST = 900, 1020  # On one of these days, two returns differ by 1e-16.
WORDS = {1: ("skill", "ahead"), 0: ("undecided", "undecided"), -1: ("backwards", "behind")}


@pytest.mark.parametrize("benchmark", ["SPY", None])
def test_scores_bounds_and_verdicts(tmp_path, benchmark):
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
    if not benchmark:
        spy = np.append(1, np.cumprod(1 + np.nanmean(closes[1:] / closes[:-1] - 1, axis=1)))

    theirs, random = reference(), np.random.default_rng(0)
    outcome, controls = theirs.inputs(opens[: LAST + 1], closes[: LAST + 1], spy[: LAST + 1])
    views = {"reversal": (opens / closes)[: LAST + 1]}
    for name, edge in (("sharp", 15), ("blind", 0), ("wrong", -15)):
        noisy = np.round(edge * np.nan_to_num(outcome) + random.normal(0, 2, outcome.shape))
        mishap = random.choice([0, np.nan, np.inf], noisy.shape, p=[0.9, 0.05, 0.05])
        views[name] = noisy + mishap
    views["blind"][960:967, :90] = views["sharp"][980:986, 10:20] = np.inf
    settings = {
        "live": "sharp",
        "universe": {"symbols": symbols, "benchmark": benchmark},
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

    def assert_equal(found, daily, kind):
        words, low, high = theirs.verdict(daily, tests=7)
        expected = np.nanmean(daily), low[-1], high[-1], len(words)
        assert [found[key] for key in ("score", "low", "high", "days")] == pytest.approx(
            expected, abs=1e-9, rel=0
        )
        assert found["verdict"] == WORDS[words[-1]][kind]
        least = theirs.detectable(found["symbols"], 126, 7, np.nanstd(daily, ddof=1))
        assert found["detectable"]["six_months"] == pytest.approx(least)

    for name, found in skills(report).items():
        assert_equal(found, theirs.scores(views[name], outcome, controls), 0)
    for pair in report["skill_pairs"]:
        assert_equal(pair, theirs.paired(views[pair["book"]], views["sharp"], outcome, controls), 1)
    assert len(report["skill_pairs"]) == 3
    assert {one["verdict"] for one in skills(report).values()} == {
        word for word, _ in WORDS.values()
    }

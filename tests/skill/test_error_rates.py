"""Made-up outlooks on real returns, with the verdict read after every day. -s shows the rates."""

from functools import cache

import numpy as np
import pytest

from support.outlooks import wide_market
from support.real_data import needs_data
from trader_core.analysis.controls import LOOK_BACK, controls, outcomes, past_return
from trader_core.analysis.power import MARGIN
from trader_core.analysis.scoring import Scorer
from trader_core.analysis.verdict import band
from trader_core.common.views import centred_ranks

pytestmark = needs_data
RUNS, LOOKS = 200, 504
GIANTS = ("AMZN", "GOOGL", "JPM", "META", "WMT")


@cache
def market():
    _, opens, closes = wide_market()
    spy, symbols = closes.pop("SPY").to_numpy(), list(closes)
    opens, closes = opens[symbols].to_numpy(), closes.to_numpy()
    gaps = np.roll(opens, -1, axis=0) / closes - 1
    tables = outcomes(opens), gaps, *controls(closes, past_return(spy, 1))
    return symbols, *(table[LOOK_BACK:-2] for table in tables)


def standard(values):
    return (values - values.mean(-1, keepdims=True)) / values.std(-1, keepdims=True)


def as_outlooks(opinions):
    return np.round(2 * opinions).clip(-5, 5)


def verdicts(scores, tests):
    """After each day: 1, -1 or 0."""
    mean, radius = band(scores, tests)
    return (mean - radius > MARGIN).astype(int) - (mean + radius < -MARGIN)


def taste(name, random):
    symbols, outcome, gaps, _, beta, momentum, _, week, _ = market()
    return {
        "noise": lambda: random.standard_normal(outcome.shape),
        "fixed favourites": lambda: random.standard_normal(len(symbols)),
        "five giants": lambda: np.isin(symbols, GIANTS),
        "high beta": lambda: centred_ranks(beta),
        "momentum": lambda: centred_ranks(momentum),
        "reversal": lambda: -centred_ranks(week),
        "the overnight gap": lambda: centred_ranks(gaps),
    }[name]() + np.zeros(outcome.shape)


def shares_with_a_verdict(name):
    """Return the share of runs that ever read `skill`, and the share that ever read either."""
    _, outcome, _, *traits = market()
    scorer, random, found = Scorer(outcome, traits), np.random.default_rng(0), np.zeros(2)
    for run in range(RUNS):
        if not run or name in ("noise", "fixed favourites"):
            liking = standard(taste(name, random))
        first = random.integers(len(outcome) - LOOKS)
        opinions = liking[first : first + LOOKS]
        opinions = 0.87 * opinions + 0.5 * random.standard_normal(opinions.shape)
        words = verdicts(scorer.score(as_outlooks(opinions), first).scores, tests=1)
        found += [(words > 0).any(), words.any()]
    print(f"{name}: skill, and either verdict, in {found / RUNS}")
    return found / RUNS


@pytest.mark.parametrize(
    "name", ["noise", "fixed favourites", "five giants", "high beta", "momentum", "reversal"]
)
def test_views_without_skill_rarely_get_a_verdict(name):
    assert shares_with_a_verdict(name)[1] <= 0.05


def test_knowing_the_overnight_gap_is_no_skill():
    """Real gaps partly reverse after the open, so following them does rank backwards."""
    assert shares_with_a_verdict("the overnight gap")[0] == 0


def informed(signal, traits, random):
    """Half of an opinion's variance is its signal, a quarter is a taste and a quarter noise."""
    style = sum(random.standard_normal() * centred_ranks(trait) for trait in traits[:4])
    liking = standard(standard(style) + 0.7 * random.standard_normal(signal.shape[1]))
    return as_outlooks(
        0.5**0.5 * signal + 0.5 * liking + 0.5 * random.standard_normal(signal.shape)
    )


@pytest.mark.parametrize(
    ("symbols", "days", "least"),
    [
        (100, 126, (0.97, 0.75)),
        (30, 126, (0.27, 0.07)),
        (30, 252, (0.78, 0.36)),
        pytest.param(100, 252, (0.98, 0.97), marks=pytest.mark.long),
    ],
)
def test_a_planted_edge_is_found(symbols, days, least):
    """The least rates are about three standard errors under those in docs/skill.md."""
    _, outcome, _, *all_traits = market()
    random, found, correlations = np.random.default_rng(0), np.zeros(2), []
    for _ in range(RUNS):
        first, chosen = random.integers(len(outcome) - days), random.permutation(100)[:symbols]
        real, *traits = (table[first : first + days, chosen] for table in (outcome, *all_traits))
        signals = random.standard_normal((days, 2, symbols))
        for day in range(1, days):
            signals[day] = 0.9 * signals[day - 1] + 0.19**0.5 * signals[day]
        planted = real + 0.05 / 0.95 * traits[0] * signals[:, 0]
        edge, none = (informed(signals[:, book], traits, random) for book in range(2))
        scorer = Scorer(planted, traits)
        both = scorer.score(edge), scorer.score_pair(edge, none)
        found += [(verdicts(daily.scores, tests=5) > 0).any() for daily in both]
        correlations.append(
            np.mean(standard(centred_ranks(edge)) * standard(centred_ranks(planted)))
        )
    print(
        f"{symbols} symbols, {days} days: book and pair {found / RUNS}, {np.mean(correlations):.3f}"
    )
    assert np.mean(correlations) == pytest.approx(0.05, abs=0.005)
    assert (found / RUNS >= least).all()

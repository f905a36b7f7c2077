"""Made-up outlooks on real returns, with the verdict read after every day. -s shows the rates."""

from functools import cache

import numpy as np
import pytest

from support.outlooks import sectors_of, wide_market
from support.real_data import needs_data
from trader_core.analysis.controls import (
    LOOK_BACK,
    controls,
    has_stale_opens,
    outcomes,
    past_return,
)
from trader_core.analysis.memory import Doubts, memory_test_of
from trader_core.analysis.power import MARGIN, smallest_scores, usual_deviation, yearly_lead
from trader_core.analysis.scoring import Scorer
from trader_core.analysis.skill import judge_skill
from trader_core.analysis.tries import Look, Try
from trader_core.analysis.verdict import band
from trader_core.common.problems import Problems
from trader_core.common.views import centred_ranks, views_of
from trader_core.journal.hindsight import MemoryTest, Tried

pytestmark = needs_data
RUNS, LOOKS = 200, 504
TASTES = (
    *("noise", "fixed favourites", "five giants", "lasting themes"),
    *("high beta", "momentum", "reversal"),
)
GIANTS = ("AMZN", "GOOGL", "JPM", "META", "WMT")


@cache
def market():
    _, opens, closes = wide_market()
    spy, symbols = closes.pop("SPY").to_numpy(), list(closes)
    opens, closes = opens[symbols].to_numpy(), closes.to_numpy()
    gaps = np.roll(opens, -1, axis=0) / closes - 1
    returns = outcomes(opens, closes, has_stale_opens(opens, closes))
    tables = returns, gaps, *controls(closes, past_return(spy, 1))
    return symbols, *(table[LOOK_BACK:-2] for table in tables)


@cache
def sectors():
    """A number for each stock's sector, by day and symbol."""
    symbols, outcome, *_ = market()
    numbers = {None: 0}
    row = [numbers.setdefault(name, len(numbers)) for name in sectors_of(symbols)]
    return np.broadcast_to(np.array(row, np.int32), outcome.shape)


@cache
def whole_market(has_sectors=True):
    _, outcome, _, *traits = market()
    return Scorer(outcome, traits, sectors() if has_sectors else None)


def lasting(random, shape):
    """Standard normal values, each of which lives for about ten days."""
    values = random.standard_normal(shape)
    for day in range(1, len(values)):
        values[day] = 0.9 * values[day - 1] + 0.19**0.5 * values[day]
    return values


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
        "lasting themes": lambda: lasting(random, (len(outcome), 12))[:, sectors()[0]],
        "reversal": lambda: -centred_ranks(week),
        "the overnight gap": lambda: centred_ranks(gaps),
    }[name]() + np.zeros(outcome.shape)


def shares_with_a_verdict(name, has_sectors):
    """Return the share of runs that ever read `skill`, and the share that ever read either."""
    _, outcome, *_ = market()
    scorer, random, found = whole_market(has_sectors), np.random.default_rng(0), np.zeros(2)
    for run in range(RUNS):
        if not run or name in ("noise", "fixed favourites", "lasting themes"):
            liking = standard(taste(name, random))
        first = random.integers(len(outcome) - LOOKS)
        opinions = liking[first : first + LOOKS]
        opinions = 0.87 * opinions + 0.5 * random.standard_normal(opinions.shape)
        words = verdicts(scorer.score(as_outlooks(opinions), first).scores, tests=1)
        found += [(words > 0).any(), words.any()]
    print(f"{name}, sectors {has_sectors}: skill, and either verdict, in {found / RUNS}")
    return found / RUNS


@pytest.mark.parametrize("has_sectors", [True, pytest.param(False, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", TASTES)
def test_views_without_skill_rarely_get_a_verdict(name, has_sectors):
    assert shares_with_a_verdict(name, has_sectors)[1] <= 0.05


def test_knowing_the_overnight_gap_is_no_skill():
    """Real gaps partly reverse after the open, so following them does rank backwards."""
    assert shares_with_a_verdict("the overnight gap", True)[0] == 0


def test_stale_opens_turn_no_overnight_gap_into_skill():
    _, opens, closes = wide_market()
    opens, closes = opens.to_numpy()[-400:], closes.to_numpy()[-400:]
    gaps = standard(centred_ranks(np.roll(opens, -1, axis=0) / closes - 1))
    stale = np.roll(closes, 1, axis=0)
    traits = controls(closes, past_return(closes[:, 0], 1))
    found = []
    for is_stale in (has_stale_opens(stale, closes), np.zeros(closes.shape, bool)):
        scorer, random = Scorer(outcomes(stale, closes, is_stale), traits), np.random.default_rng(0)
        runs = []
        for first in random.integers(20, 270, 100):
            opinions = 0.5 * gaps[first : first + 126] + random.standard_normal(
                (126, gaps.shape[1])
            )
            runs.append((verdicts(scorer.score(as_outlooks(opinions), first).scores, 1) > 0).any())
        found.append(np.mean(runs))
    print(f"stale opens: skill in {found[0]}, and from open to open in {found[1]}")
    assert found[0] <= 0.05 < 0.8 <= found[1]


HALF_A_YEAR = [f"day {number:03}" for number in range(126)]
REAL_MODEL = {"stand_in": False, "knowledge_cutoff": "day"}


def word_on(daily, tests=1, tried=None, test=None):
    """The verdict of a backtest of half a year after its model's stated cut-off."""
    test = test or MemoryTest(HALF_A_YEAR[-1])
    doubts = Doubts.of_models([REAL_MODEL], HALF_A_YEAR, test, np.zeros(126, bool))
    return judge_skill(HALF_A_YEAR, daily, doubts, tests, tried or Tried()).word(pair=False)


def backtested(folder, *prompts):
    """Enter a backtest of one book for each prompt, and return what came before each."""
    setups = [
        {"model": REAL_MODEL, "strategy": "forecast@1", "settings": prompt} for prompt in prompts
    ]
    tries = [Try("book", setup, HALF_A_YEAR[0], HALF_A_YEAR[-1]) for setup in setups]
    return Look(folder / "tries.db", "backtest", Problems()).enter(tries, 2 * len(tries) - 1)


@pytest.mark.parametrize("runs", [20, pytest.param(100, marks=pytest.mark.long)])
def test_sixty_edits_that_are_kept_if_they_score_better_give_no_verdict(tmp_path, runs):
    tried = [backtested(tmp_path, edit)[0] for edit in range(61)]
    scorer, random, found = whole_market(), np.random.default_rng(0), np.zeros(2)
    for first in random.integers(len(sectors()) - 126, size=runs):
        kept, best, words = np.zeros((126, 100)), -1, []
        for before in tried:
            edited = np.where(random.random(kept.shape) < 0.2, lasting(random, kept.shape), kept)
            daily = scorer.score(edited, first)
            words.append([word_on(daily, tried=before), word_on(daily)])
            if daily.scores.mean() > best:
                kept, best = edited, daily.scores.mean()
        found += (np.array(words) == "skill").any(axis=0)
    print(f"sixty kept edits: skill in {found[0] / runs}, and without tries in {found[1] / runs}")
    assert found[0] / runs <= 0.05 < 0.25 <= found[1] / runs


def test_the_best_of_six_books_gains_nothing_by_a_backtest_alone(tmp_path):
    together = backtested(tmp_path, *range(6))
    scorer, random, false = whole_market(), np.random.default_rng(0), 0
    for first in random.integers(len(sectors()) - 126, size=100):
        books = [scorer.score(lasting(random, (126, 100)), first) for _ in range(6)]
        best = np.argmax([daily.scores.mean() for daily in books]).item()
        alone = word_on(books[best], tried=backtested(tmp_path, best)[0])
        assert alone == word_on(books[best], 11, together[best])
        false += alone == "skill"
    print(f"the best of six: skill in {false / 100}")
    assert false <= 5


def hindsight(kind, first):
    """What a model knows of each day's outcome, as a share of its opinion's deviation."""
    outcome = market()[1][first : first + 126]
    truth = standard(centred_ranks(outcome))
    early = np.arange(126)[:, None] < 63
    best = np.argsort(np.argsort(-(1 + outcome).prod(axis=0))) < 10
    return {
        "nothing": 0 * truth,
        "three months well": 0.5 * truth * early,
        "three months weakly": 0.16 * truth * early,
        "all days weakly": 0.1 * truth,
        "all days faintly": 0.045 * truth,
        "the ten best": 0 * truth + 1.5 * best,
    }[kind]


@pytest.mark.parametrize(
    ("kind", "least_without"),
    [
        ("nothing", 0),
        ("three months well", 0.9),
        ("three months weakly", 0.4),
        ("all days weakly", 0.7),
        ("all days faintly", 0.1),
        ("the ten best", 0.1),
    ],
)
def test_a_model_that_only_remembers_rarely_gets_skill(kind, least_without):
    scorer, random, found = whole_market(), np.random.default_rng(0), np.zeros(3)
    for first in random.integers(len(sectors()) - 126, size=RUNS):
        known = hindsight(kind, first)
        book, twin = (
            scorer.score(as_outlooks(known + random.standard_normal(known.shape)), first)
            for _ in range(2)
        )
        test = memory_test_of(HALF_A_YEAR, twin.scores)
        words = word_on(book, test=test), word_on(book)
        found += [*(word == "skill" for word in words), bool(test.remembered_to)]
    with_twin, without, lost_days = found / RUNS
    print(f"knows {kind}: skill in {with_twin}, without the twin {without}; loses days {lost_days}")
    assert with_twin <= 0.05
    assert without >= least_without
    assert kind != "nothing" or lost_days <= 0.1


def test_the_twin_costs_an_honest_model_few_verdicts():
    random, found = np.random.default_rng(1), np.zeros(2)
    for scorer, _, edge, _ in planted(100, 126, 0.04, has_sectors=True):
        twin = scorer.score(as_outlooks(lasting(random, edge.shape)))
        book, test = scorer.score(edge), memory_test_of(HALF_A_YEAR, twin.scores)
        found += [word_on(book, 3, test=test) == "skill", word_on(book, 3) == "skill"]
    print(f"an honest model has skill in {found[0] / RUNS}, and without its twin {found[1] / RUNS}")
    assert found[0] >= 0.85 * found[1] > RUNS / 2


def informed(signal, taste, random):
    """Half of an opinion's variance is its signal, a quarter is a taste and a quarter noise."""
    return as_outlooks(0.5**0.5 * signal + 0.5 * taste + 0.5 * random.standard_normal(signal.shape))


def a_style(traits, random):
    style = sum(random.standard_normal() * centred_ranks(trait) for trait in traits[:4])
    return standard(standard(style) + 0.7 * random.standard_normal(style.shape[1]))


def planted(symbols, days, correlation, *, has_sectors, themed=False, runs=RUNS):
    """Yield each run's scorer and returns, the outlooks with an edge, and some without."""
    _, outcome, _, *all_traits = market()
    random = np.random.default_rng(0)
    for _ in range(runs):
        first, chosen = random.integers(len(outcome) - days), random.permutation(100)[:symbols]
        tables = outcome, sectors(), *all_traits
        real, groups, *traits = (table[first : first + days, chosen] for table in tables)
        signals = lasting(random, (days, 2, symbols))
        returns = real + correlation / 0.95 * traits[0] * signals[:, 0]
        books = []
        for book in range(2):
            taste = lasting(random, (days, 12))[:, groups[0]] if themed else a_style(traits, random)
            books.append(informed(signals[:, book], taste, random))
        yield Scorer(returns, traits, groups if has_sectors else None), returns, *books


def shares_found(runs, tests):
    """Return the share of runs in which the book is found, and the pair, and the correlation."""
    found = []
    for scorer, returns, edge, none in runs:
        both = scorer.score(edge), scorer.score_pair(edge, none)
        correlation = np.mean(standard(centred_ranks(edge)) * standard(centred_ranks(returns)))
        found.append([*((verdicts(daily.scores, tests) > 0).any() for daily in both), correlation])
    return np.mean(found, axis=0)


@pytest.mark.parametrize("has_sectors", [True, pytest.param(False, marks=pytest.mark.long)])
@pytest.mark.parametrize(
    ("symbols", "days", "least"),
    [
        (100, 126, (0.97, 0.75)),
        (30, 126, (0.27, 0.07)),
        (30, 252, (0.78, 0.36)),
        pytest.param(100, 252, (0.98, 0.97), marks=pytest.mark.long),
    ],
)
def test_a_planted_edge_is_found(symbols, days, least, has_sectors):
    """The least rates are about three standard errors under those of a score without ranks."""
    *found, correlation = shares_found(planted(symbols, days, 0.05, has_sectors=has_sectors), 5)
    print(f"{symbols} symbols, {days} days, sectors {has_sectors}: book and pair {np.array(found)}")
    assert correlation == pytest.approx(0.05, abs=0.005)
    assert (np.array(found) >= least).all()


def test_sectors_help_to_find_an_edge_among_opinions_that_come_in_themes():
    held_equal, unknown = (
        shares_found(planted(100, 126, 0.03, has_sectors=known, themed=True), 3)[:2]
        for known in (True, False)
    )
    print(f"themes: book and pair {held_equal} with sectors, and {unknown} without")
    assert (held_equal > unknown).all()


@pytest.mark.parametrize("has_sectors", [True, False])
@pytest.mark.parametrize("symbols", [30, 100])
def test_the_smallest_score_that_doctor_names_is_found_four_times_in_five(symbols, has_sectors):
    deviation = usual_deviation(symbols, pair=False, has_sectors=has_sectors)
    smallest, _ = smallest_scores(deviation, tests=3)
    runs = planted(symbols, 126, 0, has_sectors=has_sectors, themed=True)
    found = np.mean([verdicts(s.score(o).scores + smallest, 3).max() > 0 for s, _, o, _ in runs])
    print(
        f"{symbols} symbols, sectors {has_sectors}: a score of {smallest:.3f} is found in {found}"
    )
    assert 0.72 <= found <= 0.95


def test_a_score_earns_what_the_report_says_in_the_best_fifth():
    said, earned = [], []
    for scorer, returns, edge, _ in planted(100, 504, 0.05, has_sectors=True, runs=30):
        daily = scorer.score(edge)
        said.append(yearly_lead(daily.scores.mean(), daily.payoffs.mean()))
        is_held = centred_ranks(views_of(edge, {})) > 30
        earned.append(252 * np.mean(returns.mean(axis=1, where=is_held) - returns.mean(axis=1)))
    print(f"the best fifth earns {np.mean(earned):.3f} a year, and is said to {np.mean(said):.3f}")
    assert np.mean(said) == pytest.approx(np.mean(earned), rel=0.25)

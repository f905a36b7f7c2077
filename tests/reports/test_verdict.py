"""The verdict, read after each of 500 days, in seeded simulations. Run with -s for the rates."""

import math

import numpy as np
import pytest

from trader_core.analysis.verdict import band, clustered_interval, judge

DAYS, RUNS = 500, 1000


def fat_tails(rng, books):
    return rng.standard_t(3, (books, DAYS)) * 0.01 / math.sqrt(3)


def volatility_clusters(rng, books):
    variance, scale = 1.0, []
    for shock in rng.standard_normal(DAYS).tolist():  # GARCH(1, 1), shared by all books.
        scale.append(math.sqrt(variance))
        variance = 0.02 + (0.12 * shock**2 + 0.86) * variance
    return fat_tails(rng, books) * scale


def sparse_trading(rng, books):
    in_the_market = (rng.random((books, DAYS // 5)) < 0.1).repeat(5, axis=1)
    return fat_tails(rng, books) * in_the_market


def first_verdict(differences, shadows):
    """Looks every day, and has `judge` word the first look that is decisive."""
    mean, radius = band(differences, shadows)
    decisive = np.flatnonzero(np.abs(mean) > radius)
    return judge(differences[: decisive[0] + 1 if len(decisive) else None], shadows).word


@pytest.mark.parametrize("shadows", [3, 10])
@pytest.mark.parametrize("returns", [fat_tails, volatility_clusters, sparse_trading])
def test_equal_books_rarely_get_a_verdict(returns, shadows):
    rng, false = np.random.default_rng(0), 0
    for _ in range(RUNS):
        live, *others = returns(rng, shadows + 1)
        false += any(first_verdict(other - live, shadows) != "undecided" for other in others)
    print(f"{returns.__name__}, {shadows} shadows: {false / RUNS:.1%} false")
    assert false / RUNS <= 0.05


def test_an_information_ratio_of_three_is_usually_found():
    rng, found = np.random.default_rng(0), 0
    edge = 3 / math.sqrt(252) * 0.01 * math.sqrt(2)
    for _ in range(RUNS):
        live, shadow = fat_tails(rng, 2)
        found += first_verdict(shadow - live + edge, 3) == "ahead"
    print(f"found in {found / RUNS:.1%}")
    assert found / RUNS >= 0.75


def test_the_radius_is_the_published_one():
    differences = np.tile([0.012, -0.008], 50)
    a, t, m = 0.05 / 3, 100, np.mean(differences**2)
    r = (math.log(1 - 2 * math.log(a)) - 2 * math.log(a)) / 252
    radius = math.sqrt(m * 2 * (t * r + 1) / (t**2 * r) * math.log(math.sqrt(t * r + 1) / a))
    verdict = judge(differences, 3)
    assert (verdict.low, verdict.high) == pytest.approx((0.002 - radius, 0.002 + radius))


def test_there_is_no_verdict_before_day_20():
    assert [judge(np.full(days, -0.01), 1).low is None for days in (19, 20)] == [True, False]


def test_samples_of_one_group_count_as_one():
    means = np.array([1.0, 2, 3, 4, 5])
    expected = 2.776445 * means.std(ddof=1) / math.sqrt(5)  # Student's t with 4 degrees of freedom.
    assert clustered_interval(means.repeat(40), means.repeat(40).tolist()) == pytest.approx(
        (3 - expected, 3 + expected), rel=1e-6
    )
    assert clustered_interval([1, 2], ["one day", "one day"]) is None

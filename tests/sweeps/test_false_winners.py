"""How often a sweep names a winner, with and without an edge. -s shows the rates."""

import pytest

from support.sweeps import FIRST, LAST, project_on, walks, with_an_edge

pytestmark = pytest.mark.long
RUNS = 200
GRID = {"period": [3, 5, 7, 10, 14, 21], "buy_below": [20, 25, 30, 35]}


def rates(folder, markets):
    """Return the share of sweeps with a winner, and with a best setting that is ahead."""
    book, free = {"strategy": "rsi_revert"}, {"slippage_bps": 0}
    reports = [
        project_on(bars, folder, book, account=free).sweep(FIRST, LAST, grid=GRID).report()
        for bars in markets
    ]
    winners = sum(bool(report["winner"]) for report in reports) / len(reports)
    ahead = sum(report["best"]["lead"] > 0 for report in reports) / len(reports)
    print(f"Of {len(reports)}: a winner in {winners:.1%}, the best ahead in {ahead:.1%}")
    return winners, ahead


@pytest.mark.parametrize(("symbols", "days"), [(10, 1260), (10, 252), (1, 1260)])
def test_random_walks_seldom_have_a_winner(tmp_path, symbols, days):
    winners, ahead = rates(tmp_path, (walks(seed, symbols, days) for seed in range(RUNS)))
    assert winners <= 0.07
    assert ahead > 0.5


@pytest.mark.parametrize(("share", "least"), [(0.35, 0.1), (0.7, 0.9)])
def test_a_planted_edge_is_found(tmp_path, share, least):
    markets = (with_an_edge(seed, 10, 1260, share) for seed in range(RUNS // 4))
    assert rates(tmp_path, markets)[0] >= least

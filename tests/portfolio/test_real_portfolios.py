"""60/40 and momentum on real prices, against vectorbt with the same timing."""

import pytest

from support.real_data import DATA, needs_data

CASH = 10**6


@needs_data
@pytest.mark.parametrize(
    ("folder", "span", "book", "vectorbts"),
    [
        ("markets", ("2018-01-02", "2025-04-30"), "weights = { SPY = 60, TLT = 40 }", 1_620_110),
        ("prices", ("2010-01-04", "2024-12-31"), "top = 5", 9_926_274),
    ],
)
def test_the_final_equity_is_vectorbts(project, folder, span, book, vectorbts):
    """Its figures are from vectorbt 1.2.2, with the same folder and span:

    benchmarks/peer_portfolio.py vectorbt FOLDER FIRST LAST 1000000 SPY=60 TLT=40, and then with 5.
    """
    is_fixed = "weights" in book
    project.configure(
        '[universe]\nsymbols = ["SPY", "TLT"]' * is_fixed,
        f"[data]\nbars = 'files'\n[feeds.files]\nbars = '{DATA / folder}'",
        f"[account]\ncash = {CASH}",
        f'[books.a]\nstrategy = "{"fixed_weights" if is_fixed else "momentum"}"\n{book}',
    )
    [ours] = project.json("backtest", "--from", span[0], "--to", span[1])["books"]
    assert CASH * (1 + ours["total_return"]) == pytest.approx(vectorbts, rel=0.005)

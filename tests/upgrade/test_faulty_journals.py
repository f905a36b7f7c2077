"""A journal in which the release of format 2 had a wrong number is put right by the next run."""

import gzip
from pathlib import Path

import pytest

from support.made_up_market import Market, equities

PINNED = Path(__file__).with_name("format_2") / "faulty"


def market_of(folder, journal, live):
    (folder / "trader.db").write_bytes(gzip.decompress((PINNED / journal).read_bytes()))
    market = Market(folder, remote=True)
    market.beside()
    market.settings |= {"live": live, "limits": {"max_positions": 1}}
    market.settings["books"] |= {
        "twin": {"strategy": "planned"},
        "idle": {"strategy": "rsi_revert", "buy_below": 1, "sell_above": 99},
    }
    return market


def test_a_split_from_before_two_changes_of_live_reaches_both_successors(tmp_path):
    market = market_of(tmp_path, "late_split.db.gz", live="twin")
    assert equities(market.results, "twin")[-1] < 70_000
    market.quote([100] * 2 + [100 / 1.5] * 9, splits={2: 1.5})
    market.run(8)
    for book in market.settings["books"]:
        found = [float(equity) for equity in equities(market.results, book)]
        assert found == pytest.approx([100_000] * 9, abs=0.05)


def test_a_write_off_from_before_a_change_of_live_is_taken_back(tmp_path):
    market = market_of(tmp_path, "written_off.db.gz", live="idle")
    assert equities(market.results, "idle")[-1] == 100_000
    market.quote([100, 100] + [None] * 24 + [60] * 5)
    market.run(29)
    for book in market.settings["books"]:
        assert equities(market.results, book)[25:] == [100_000, *[61_920] * 4]

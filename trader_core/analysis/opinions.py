"""The position that each book wanted in each symbol on each day.

Arrays have the rows and columns of the recorded prices.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from trader_core.analysis.comparison import Comparison
from trader_core.analysis.performance import Performance
from trader_core.analysis.prices import RecordedPrices
from trader_core.api.bars import Series
from trader_core.journal.decisions import Opinion
from trader_core.journal.journal import Journal

NO_OPINION, OUT, TRIMMED, IN = -1, 0, 1, 2
POSITIONS = ("out", "trimmed", "in")
LEANS = {"buy": 1, "hold": 0, "sell": -1}
_DUST = 1e-6

Cells = tuple[NDArray[np.intp], NDArray[np.intp]]


@dataclass(frozen=True, slots=True)
class Opinions:
    wanted: NDArray[np.int8]
    """`NO_OPINION` where the book was not asked, or faulted."""
    acted: NDArray[np.bool_]
    """Where it wanted another position than it had."""
    lean: NDArray[np.int8]
    calls: Cells
    """Its buys and sells, traded or not. The next two have a value for each."""
    confidence: Series
    thwarted_by: NDArray[Any]
    """The limit that blocked it, `outranked`, or None."""


def wanted_position(lean: ArrayLike, size_pct: ArrayLike, held: ArrayLike) -> NDArray[np.int8]:
    """A buy of what is held wants what a hold does, and so does a sale of what is not."""
    keeps = np.where(np.equal(lean, 0), IN, np.where(np.less(size_pct, 100), TRIMMED, OUT))
    return np.where(np.equal(lean, 1), IN, np.where(held, keeps, OUT)).astype(np.int8)


def holdings(journal: Journal, prices: RecordedPrices, book: str) -> NDArray[np.bool_]:
    """Tell what the book held at each close."""
    shares = np.zeros((len(prices.days) + 1, len(prices.column)))
    if changes := [row for row in journal.events.share_changes(book) if row[1] in prices.column]:
        days, symbols, amounts = zip(*changes, strict=True)
        columns = np.array([prices.column[symbol] for symbol in symbols])
        np.add.at(shares, (np.searchsorted(prices.days, days), columns), amounts)
    return shares.cumsum(axis=0)[:-1] > _DUST


def opinions_in(comparison: Comparison) -> dict[str, Opinions]:
    by_book: dict[str, list[Opinion]] = defaultdict(list)
    for opinion in comparison.journal.decisions.other_than_holds(comparison.first, comparison.last):
        by_book[opinion[0]].append(opinion)
    return {book.name: _opinions(comparison, book, by_book[book.name]) for book in comparison.books}


def _opinions(comparison: Comparison, book: Performance, stored: list[Opinion]) -> Opinions:
    prices, since = comparison.prices, comparison.since[book.name]
    stored = [opinion for opinion in stored if opinion[1] >= since]
    _, days, symbols, actions, size_pct, confidence, outcomes, causes = (
        zip(*stored, strict=True) if stored else [()] * 8
    )
    cells = tuple(
        np.array([place[key] for key in keys], dtype=int)
        for place, keys in ((prices.row, days), (prices.column, symbols))
    )
    held, lean = holdings(comparison.journal, prices, book.name), np.zeros_like(prices.closes, "i1")
    lean[cells] = [LEANS[action] for action in actions]
    as_it_is = np.where(held, np.int8(IN), np.int8(OUT))
    asked = _deciding(comparison, book)[:, None] & (prices.in_universe | held) & (prices.closes > 0)
    wanted = np.where(asked, as_it_is, np.int8(NO_OPINION))
    is_call = np.array(outcomes, dtype=object) != "faulted"
    wanted[cells] = np.where(
        is_call, wanted_position(lean[cells], np.array(size_pct, float), held[cells]), NO_OPINION
    )
    return Opinions(
        wanted,
        (wanted != as_it_is) & (wanted != NO_OPINION),
        lean,
        (cells[0][is_call], cells[1][is_call]),
        np.array(confidence, dtype=float)[is_call],
        np.array(causes, dtype=object)[is_call],
    )


def _deciding(comparison: Comparison, book: Performance) -> NDArray[np.bool_]:
    """Tell on which days it decided. A backtest does not store a rule's HOLDs."""
    header, prices, last = comparison.journal.header, comparison.prices, comparison.last
    days, since = np.array(prices.days), comparison.since[book.name]
    until = last if header.kind == "backtest" else header.began_as_backtest or ""
    deciding = (days <= until) & book.is_due(prices.days) & prices.in_universe.any(axis=1)
    if book.setup_on(since).get("model"):
        deciding[:] = False
    if until < last or not deciding.any():
        deciding |= [comparison.decided.get((day, book.name), False) for day in prices.days]
    return np.asarray(deciding & (days >= since) & (days <= last))

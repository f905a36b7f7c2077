"""The position that each book wanted in each symbol on each day.

Arrays have the rows and columns of the recorded prices.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from trader_core.analysis.comparison import Comparison
from trader_core.analysis.performance import Performance
from trader_core.analysis.prices import RecordedPrices
from trader_core.api.bars import Series
from trader_core.journal.decisions import Alike
from trader_core.journal.journal import Journal

NO_OPINION, OUT, TRIMMED, IN = -1, 0, 1, 2
POSITIONS = ("out", "trimmed", "in")
LEANS = {"buy": 1, "hold": 0, "sell": -1}
_DUST = 1e-6

Cells = tuple[NDArray[np.intp], NDArray[np.intp]]


@dataclass(frozen=True, slots=True)
class Opinions:
    """One book's wanted position in each symbol on each day, and its buys and sells."""

    wanted: NDArray[np.int8]
    """`NO_OPINION` where the book was not asked, or faulted."""
    acted: NDArray[np.bool_]
    """Where it wanted another position than it had."""
    lean: NDArray[np.int8]
    """+1 for a buy, -1 for a sale, and otherwise 0."""
    calls: Cells
    """Its buys and sells, traded or not. The next two have a value for each."""
    confidence: Series
    thwarted_by: NDArray[Any]
    """The limit that blocked it, `outranked`, or None."""


def wanted_position(lean: ArrayLike, in_part: ArrayLike, held: ArrayLike) -> NDArray[np.int8]:
    """Return the position, `IN`, `TRIMMED` or `OUT`, that each decision would lead to.

    `lean` is +1 for a buy, 0 for a hold and -1 for a sale. `in_part` marks a sale of only some
    shares, and `held` a symbol that the book has. A buy of what is held wants what a hold does, and
    so does a sale of what is not.
    """
    keeps = np.where(np.equal(lean, 0), IN, np.where(in_part, TRIMMED, OUT))
    return np.where(np.equal(lean, 1), IN, np.where(held, keeps, OUT)).astype(np.int8)


def holdings(journal: Journal, prices: RecordedPrices, book: str) -> NDArray[np.bool_]:
    """Return a table, by day and symbol, of whether the book held any shares at that close."""
    shares = np.zeros((len(prices.days) + 1, len(prices.column)))
    if changes := [row for row in journal.events.share_changes(book) if row[1] in prices.column]:
        days, symbols, amounts = zip(*changes, strict=True)
        columns = np.array([prices.column[symbol] for symbol in symbols])
        np.add.at(shares, (np.searchsorted(prices.days, days), columns), amounts)
    return shares.cumsum(axis=0)[:-1] > _DUST


def opinions_in(comparison: Comparison) -> dict[str, Opinions]:
    """Return, by book, the position that it wanted in each symbol on each compared day."""
    by_book: dict[str, list[Alike]] = {book.name: [] for book in comparison.books}
    for alike in comparison.journal.decisions.other_than_holds(comparison.first, comparison.last):
        if alike.book in by_book and alike.day >= comparison.since[alike.book]:
            by_book[alike.book].append(alike)
    return {
        book.name: _opinions_of(comparison, book, by_book[book.name]) for book in comparison.books
    }


def _opinions_of(comparison: Comparison, book: Performance, stored: list[Alike]) -> Opinions:
    """Build a book's opinions from its stored buys, sells and faults. All else was a HOLD."""
    prices = comparison.prices
    counts = [len(alike.symbols) for alike in stored]

    def each(field: Callable[[Alike], object], dtype: type) -> NDArray[Any]:
        """Return a field of the stored decisions, once for each of their symbols."""
        return np.array(list(map(field, stored)), dtype).repeat(counts)

    columns = [prices.column[symbol] for alike in stored for symbol in alike.symbols]
    cells = each(lambda a: prices.row[a.day], int), np.array(columns, dtype=int)
    held = holdings(comparison.journal, prices, book.name)
    lean = np.zeros(held.shape, np.int8)
    current = np.where(held, np.int8(IN), np.int8(OUT))
    lean[cells] = each(lambda a: LEANS[a.action], int)
    universe = comparison.universe_of(book) | held
    asked = _days_decided(comparison, book)[:, None] & universe & (prices.closes > 0)
    _keep_only_asked_again(asked, comparison, book)
    wanted = np.where(asked, current, NO_OPINION)
    is_call = ~each(lambda a: a.faulted, bool)
    positions = wanted_position(lean[cells], each(lambda a: a.in_part, bool), held[cells])
    wanted[cells] = np.where(is_call, positions, NO_OPINION)
    return Opinions(
        wanted=wanted,
        acted=(wanted != current) & (wanted != NO_OPINION),
        lean=lean,
        calls=(cells[0][is_call], cells[1][is_call]),
        confidence=each(lambda a: a.confidence, float)[is_call],
        thwarted_by=each(lambda a: a.thwarted_by, object)[is_call],
    )


def _keep_only_asked_again(
    asked: NDArray[np.bool_], comparison: Comparison, book: Performance
) -> None:
    """Clear the cells of `asked` in which a weekly model, off its schedule, made no decision.

    On such a day it is asked only about the symbols whose calls had failed.
    """
    prices = comparison.prices
    off_schedule = compress(prices.days, asked.any(axis=1) & ~book.is_due(prices.days))
    days = [day for day in off_schedule if book.setup_on(day).get("model")]
    if not days:
        return
    decided = comparison.journal.decisions.ids([book.name], days)
    for day in days:
        asked[prices.row[day]] &= [(book.name, day, symbol) in decided for symbol in prices.column]


def _days_decided(comparison: Comparison, book: Performance) -> NDArray[np.bool_]:
    """Tell for each recorded day whether the book decided on it, within the comparison.

    A backtest does not store a rule's HOLDs, so there a rule counts as deciding whenever it was
    due.
    """
    header = comparison.journal.header
    prices = comparison.prices
    since, last = comparison.since[book.name], comparison.last
    days = np.array(prices.days)
    until = last if header.kind == "backtest" else header.began_as_backtest or ""
    implied = (days <= until) & book.is_due(prices.days) & prices.in_universe.any(axis=1)
    deciding = np.isin(
        days, list(comparison.journal.decisions.days_of(book.name, with_faults=False))
    )
    if not book.setup_on(since).get("model"):
        deciding |= implied
    return np.asarray(deciding & (days >= since) & (days <= last))

"""The trades that the page marks, with the prices around them and the decisions behind them."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import date
from fractions import Fraction
from typing import Any

import numpy as np

from trader_core.analysis.comparison import Comparison
from trader_core.api import fmt
from trader_core.journal.database import Damaged, IsoDay
from trader_core.journal.decisions import DecisionRow, Filter
from trader_core.report.stories import Stories, lines_of, texts_of

_LEAST_SPLIT = 1.2
_MOST_FILLS = 40_000
_MOST_CLOSES = 250_000
_MOST_PROMPT_CHARS = 5_000_000


class TradeChart:
    """The data of the page's chart of trades: fills, closes, decisions and prompts.

    To keep the page small, it has only the latest of each, and says how far back they go.
    """

    def __init__(self, comparison: Comparison, linked: Collection[int]) -> None:
        """Read the data. `linked` are the ids of other decisions that the page can open.

        Their prompts are included first.
        """
        self._comparison = comparison
        self._journal = comparison.journal
        self._fills_after: IsoDay | None = None
        self._prompts_after: IsoDay | None = None
        self._symbols_left_out = 0
        self._decisions: dict[int, list[Any]] = {}
        self._prompts: dict[int, list[int]] = {}
        window = comparison.first, comparison.last
        self._booked_splits = self._journal.events.of_kinds(["split"], *window)
        self._texts: dict[str, int] = {}
        fills = self._read_fills()
        ids = {fill[-1] for of_a_symbol in fills.values() for fill in of_a_symbol}
        decisions = self._journal.decisions.among({*filter(None, ids), *linked})
        self._read_stories(sorted(decisions, key=lambda row: row.id not in linked), linked)
        self.data = {
            **self._prices(list(fills)),
            "fills": fills,
            "decisions": self._decisions,
            "prompts": self._prompts,
            "texts": list(map(fmt.printable, self._texts)),
        }

    def limit_notes(self) -> list[str]:
        """Return sentences on which trades, symbols and prompts the page includes or leaves out."""
        said = []
        if self._fills_after:
            said.append(f"Trades after {self._fills_after} are included. `trader trades` has all.")
        if self._symbols_left_out:
            said.append(
                f"The {self._symbols_left_out:,} symbols that were traded least are left out."
            )
        if self._prompts_after:
            said.append(
                f"Prompts are included for the trades decided after {self._prompts_after}. "
                "For an earlier one, use `trader why` with its number."
            )
        elif self._prompts:
            said.append(f"Prompts are included for all of these, back to {self._comparison.first}.")
        return said

    def _read_fills(self) -> dict[str, list[list[Any]]]:
        """Return the latest fills by symbol, the most traded first, and note what is left out.

        A fill is `[day, book, kind, shares, price, decision id]`.
        """
        comparison = self._comparison
        first, last = map(date.fromisoformat, (comparison.first, comparison.last))
        wanted = Filter([book.name for book in comparison.shown], (), first, last)
        fills = self._journal.events.fills(wanted, _MOST_FILLS + 1)
        if len(fills) > _MOST_FILLS:
            self._fills_after = fills[0].day
            fills = [fill for fill in fills if fill.day > self._fills_after]
        by_symbol = defaultdict(list)
        for fill in fills:
            price = float(fill.price or 0)
            shares = abs(float(fill.shares))
            by_symbol[fill.symbol].append(
                [fill.day, fill.book, fill.kind, shares, price, fill.decision]
            )
        counts = Counter({str(symbol): len(own) for symbol, own in by_symbol.items()})
        kept = counts.most_common(max(_MOST_CLOSES // len(self._price_rows()), 1))
        self._symbols_left_out = len(counts) - len(kept)
        return {symbol: by_symbol[symbol] for symbol, _ in kept}

    def _price_rows(self) -> range:
        """Return the rows of the recorded prices that the chart covers."""
        row_of = self._comparison.prices.row
        first = self._fills_after or self._comparison.first
        return range(row_of[first], row_of[self._comparison.last] + 1)

    def _prices(self, symbols: Sequence[str]) -> dict[str, Any]:
        """Return the chart's days, and each symbol's closes (or None), splits and currency."""
        prices = self._comparison.prices
        rows = self._price_rows()
        closes = prices.closes[rows.start : rows.stop, [prices.column[s] for s in symbols]].T
        closes = np.where(closes < 1, closes.round(10), closes.round(4))
        known = np.where(closes > 0, closes, None).tolist()  # type: ignore[call-overload]
        foreign, unit = self._journal.rates.load().currencies, self._journal.header.unit
        return {
            "days": prices.days[rows.start : rows.stop],
            "closes": dict(zip(symbols, known, strict=True)),
            "splits": {symbol: self._splits(symbol, rows) for symbol in symbols},
            "units": {symbol: foreign.get(symbol, unit) for symbol in symbols},
        }

    def _splits(self, symbol: str, rows: range) -> list[list[Any]]:
        """Return the day, the ratio and a label of each split that the recorded prices show.

        On such a day the total return is a plain multiple of the move of the close.
        """
        prices = self._comparison.prices
        column, later = prices.column[symbol], slice(rows.start + 1, rows.stop)
        before = prices.last_closes[rows.start : rows.stop - 1, column]
        ratios = prices.growth[later, column] * before / prices.closes[later, column]
        booked = {e.day: float(e.price or 1) for e in self._booked_splits if e.symbol == symbol}
        for at in np.flatnonzero((ratios > _LEAST_SPLIT) | (ratios < 1 / _LEAST_SPLIT)).tolist():
            ratio = ratios.item(at)
            if 0 < ratio < math.inf and math.isclose(plain := _plain(ratio), ratio, rel_tol=0.02):
                booked.setdefault(prices.days[later][at], float(plain))
        return [
            [day, ratio, "{}-for-{} split".format(*_plain(ratio, 100).as_integer_ratio())]
            for day, ratio in sorted(booked.items())
        ]

    def _read_stories(self, decisions: Sequence[DecisionRow], linked: Collection[int]) -> None:
        """Keep what `trader why` says of each decision, with its texts up to the page's limit.

        The texts of the `linked` decisions are kept regardless.
        """
        stories, room = Stories(self._journal), _MOST_PROMPT_CHARS
        for row in decisions:
            with_texts = room >= 0 or row.id in linked or row.call in self._prompts
            if row.call and not with_texts:
                self._prompts_after = self._prompts_after or row.day
            try:
                story = stories.of(row, with_texts=with_texts)
            except Damaged:  # `trader verify` names it.
                story, with_texts = stories.of(row._replace(call=None)), False
            if row.call and with_texts and row.call not in self._prompts:
                parts = [(title, fmt.printable(text)) for title, text in texts_of(story)]
                room -= sum(len(text) for _, text in parts if text not in self._texts)
                self._prompts[row.call] = self._numbered(parts)
            lines = self._numbered(lines_of(story))
            self._decisions[row.id] = [row.book, row.day, row.symbol, lines, row.call]

    def _numbered(self, titled: Iterable[tuple[str, str]]) -> list[int]:
        """Return the numbers of these titles and texts in turn, among all texts of the page."""
        texts = self._texts
        return [texts.setdefault(text, len(texts)) for pair in titled for text in pair]


def _plain(ratio: float, largest_part: int = 4) -> Fraction:
    """Return the nearest ratio whose smaller part is at most `largest_part`, such as 3 to 2."""
    if ratio < 1:
        return 1 / _plain(1 / ratio, largest_part)
    return Fraction(ratio).limit_denominator(largest_part)

"""A symbol's bars as they looked between each ex-date and the next, ready to be studied.

An ex-date is the day of a split, a dividend or a spin-off, which changes all earlier adjusted
prices. A study is a rule's calculation over many days at once. A warm-up is the number of earlier
bars that it needs.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from trader_core.api.bars import Bars
from trader_core.market.prices import Prices

_MOST_BARS_KEPT = 5_000_000


class Stretch(NamedTuple):
    """A run of a symbol's bars from one ex-date up to the next, adjusted as they looked then."""

    first: int
    last: int
    start: int
    """The row of the first of `bars`, which is a warm-up before the last ex-date."""
    bars: Bars
    """Up to `last`, and adjusted for the events until then."""


def stretches_of(prices: Prices, first: int, last: int, warmup: int) -> Iterator[Stretch]:
    """Split the rows from `first` to `last` at the ex-dates, and yield each part's adjusted bars.

    Those bars begin `warmup` rows before the part's ex-date.
    """
    ex_rows = [row for row in prices.ex_dates if row <= last]
    spans = [
        (max(since, first), until - 1, max(since - warmup, 0))
        for since, until in zip([0, *ex_rows], [*ex_rows, last + 1], strict=True)
        if until > max(since, first)
    ]
    adjusted = prices.each_seen_on([(end, start) for _, end, start in spans])
    return (Stretch(*span, bars) for span, bars in zip(spans, adjusted, strict=True))


class Stretches:
    """Supplies each symbol's bars as `Stretch`es, and caches those that a sweep will reuse."""

    def __init__(self, prices: Mapping[str, Prices]) -> None:
        self._prices = prices
        self._warmup = 0
        self._room = _MOST_BARS_KEPT
        self._kept: dict[tuple[str, int, int], list[Stretch]] = {}

    def keep(self, symbol: str, first: int, last: int, warmup: int) -> None:
        """Cache a symbol's stretches from row `first` to `last`, unless the cache is full.

        They then serve any call of `of` for those rows that needs at most `warmup` earlier bars.
        """
        if self._room > 0 and self._prices[symbol].ex_dates:
            kept = list(stretches_of(self._prices[symbol], first, last, warmup))
            self._kept[symbol, first, last] = kept
            self._warmup = warmup
            self._room -= sum(len(stretch.bars) for stretch in kept)

    def of(self, symbol: str, first: int, last: int, warmup: int) -> Iterable[Stretch]:
        """Return a symbol's stretches from row `first` to `last`, from the cache if it has them.

        The bars of each begin `warmup` rows before its ex-date.
        """
        prices = self._prices[symbol]
        kept = self._kept.get((symbol, first, last))
        if kept is None or warmup > self._warmup:
            return stretches_of(prices, first, last, warmup)
        if warmup == self._warmup:
            return kept
        since = max((row for row in prices.ex_dates if row <= first), default=0)
        return [
            _trimmed(stretch, max((stretch.first if number else since) - warmup, 0))
            for number, stretch in enumerate(kept)
        ]


def _trimmed(stretch: Stretch, start: int) -> Stretch:
    """Return the stretch without its bars before row `start`."""
    return Stretch(stretch.first, stretch.last, start, stretch.bars[start - stretch.start :])

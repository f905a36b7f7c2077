"""A symbol's bars as a study needs them, so that each day's numbers are those of its daily run.

A study is a rule's calculation over many days at once. An ex-date is the day of a split, a dividend
or a spin-off, which changes all earlier adjusted prices. So a study is run once for each stretch
between two ex-dates, unless the scale of prices does not matter to it. A warm-up is the number of
earlier bars that it needs.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from trader_core.api.bars import Bars
from trader_core.market.prices import Prices

_MOST_BARS_KEPT = 5_000_000


class Stretch(NamedTuple):
    """A run of a symbol's rows that one study covers, with the bars to run it on."""

    first: int
    last: int
    start: int
    """The row of the first of `bars`, which is at least a warm-up before `first`."""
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
    """Supplies each symbol's bars as `Stretch`es, and can keep them for a sweep's next setting."""

    def __init__(self, prices: Mapping[str, Prices]) -> None:
        self._prices = prices
        self._warmup = 0
        self._room = 0
        self._forward: dict[str, Bars] = {}
        self._kept: dict[tuple[str, int, int], list[Stretch]] = {}

    def keep_from_now_on(self, warmup: int) -> None:
        """Keep what is supplied, up to a limit. `warmup` is the longest that will be asked for."""
        self._warmup, self._room = warmup, _MOST_BARS_KEPT

    def whole(self, symbol: str, first: int, last: int) -> Stretch:
        """Return rows `first` to `last` as one stretch, of all bars so far, adjusted forward."""
        bars = self._forward.get(symbol) or self._prices[symbol].adjusted_forward()
        if self._room > 0 and symbol not in self._forward:
            self._forward[symbol] = bars
            self._room -= len(bars)
        return Stretch(first, last, 0, bars[: last + 1])

    def between_ex_dates(
        self, symbol: str, first: int, last: int, warmup: int
    ) -> Iterable[Stretch]:
        """Return a stretch for each part of rows `first` to `last` between two ex-dates.

        The bars of each begin `warmup` rows before its ex-date.
        """
        prices, key = self._prices[symbol], (symbol, first, last)
        if self._room > 0 and prices.ex_dates and key not in self._kept:
            self._kept[key] = list(stretches_of(prices, first, last, self._warmup))
            self._room -= sum(len(stretch.bars) for stretch in self._kept[key])
        kept = self._kept.get(key)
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

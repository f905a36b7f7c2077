"""A symbol's bars as they looked between each ex-date and the next, ready to be studied."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from trader_core.api.bars import Bars
from trader_core.market.prices import Prices

_MOST_BARS_KEPT = 5_000_000


class Stretch(NamedTuple):
    """Rows of a symbol's bars with no ex-date after the first."""

    first: int
    last: int
    start: int
    """The row of the first of `bars`, which is a warm-up before the last ex-date."""
    bars: Bars
    """Up to `last`, and adjusted for the events until then."""


def stretches_of(prices: Prices, first: int, last: int, warmup: int) -> Iterator[Stretch]:
    """Yield those that cover the rows from `first` to `last`."""
    ex_rows = [row for row in prices.ex_dates if row <= last]
    spans = [
        (max(since, first), until - 1, max(since - warmup, 0))
        for since, until in zip([0, *ex_rows], [*ex_rows, last + 1], strict=True)
        if until > max(since, first)
    ]
    adjusted = prices.each_seen_on([(end, start) for _, end, start in spans])
    return (Stretch(*span, bars) for span, bars in zip(spans, adjusted, strict=True))


class Stretches:
    """Adjusts the bars anew for each study, but for those that it has been told to keep."""

    def __init__(self, prices: Mapping[str, Prices]) -> None:
        self._prices, self._warmup, self._room = prices, 0, _MOST_BARS_KEPT
        self._kept: dict[tuple[str, int, int], list[Stretch]] = {}

    def keep(self, symbol: str, first: int, last: int, warmup: int) -> None:
        """Prepare them for all studies with up to that warm-up, as long as there is room."""
        if self._room > 0 and self._prices[symbol].ex_dates:
            kept = list(stretches_of(self._prices[symbol], first, last, warmup))
            self._kept[symbol, first, last], self._warmup = kept, warmup
            self._room -= sum(len(stretch.bars) for stretch in kept)

    def of(self, symbol: str, first: int, last: int, warmup: int) -> Iterable[Stretch]:
        prices, kept = self._prices[symbol], self._kept.get((symbol, first, last))
        if kept is None or warmup > self._warmup:
            return stretches_of(prices, first, last, warmup)
        if warmup == self._warmup:
            return kept
        since = max((row for row in prices.ex_dates if row <= first), default=0)
        return [
            _from(stretch, max((stretch.first if number else since) - warmup, 0))
            for number, stretch in enumerate(kept)
        ]


def _from(stretch: Stretch, start: int) -> Stretch:
    return Stretch(stretch.first, stretch.last, start, stretch.bars[start - stretch.start :])

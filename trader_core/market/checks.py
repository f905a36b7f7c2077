"""Finds the prices and events that would make a book lose or gain money that no market moved.

Throughout, `real` has the days on which the user has confirmed a move or a dividend. A gap is a
day's open divided by the close before it, and `gaps` has one for each bar, from `overnight_gaps`.
"""

import math
from collections.abc import Collection, Iterator
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trader_core.api.bars import Bars, History, Series
from trader_core.books.session import VISIBLE_SPLIT
from trader_core.market.prices import Prices

# A 2-for-1 split halves the open, give or take that night's own move.
_OPEN_GAP, _CLOSE_GAP = 0.56, 0.7
_UNITS = 50
_STRAY = 2  # Real feeds have closes a little outside the range; this far out, it is no price.
_SPIKE, _HIGH_SPIKE = 3, 10  # A high fills nothing, and small stocks do have wild ones.
_LARGE_DIVIDEND = 0.1
_BESIDE_A_SPLIT, _NEAR_A_SPLIT, _FAR_FROM_A_SPLIT = 5, 15, 60
_SMALL_SPLITS = ((5, 4), (4, 3), (3, 2), (5, 3))
_NEWS_VOLUME, _USUAL_VOLUME_DAYS = 3, 20


class SuspectBar(NamedTuple):
    """A day whose prices, split or dividend fail a check, with why and what the user can do."""

    day: date
    reason: str
    remedy: str


class ContradictedSplit(NamedTuple):
    """A recorded split that the prices contradict."""

    suspect: SuspectBar
    recorded: int
    """The row on which it is recorded."""
    shown: int | None
    """The row on which the prices do jump by its ratio, if any."""
    counted_twice: bool
    """The prices before it were declared to be adjusted for it, and were not."""


class Jump(NamedTuple):
    """A gap between a close and the next open that is at least as large as a 2-for-1 split's."""

    suspect: SuspectBar
    row: int
    gap: float
    """The open over the close before, allowing for what is listed."""
    beside_a_split: bool = False

    @property
    def is_change_of_units(self) -> bool:
        """Tell whether the gap is fiftyfold or more, as between pounds and pence."""
        return max(self.gap, 1 / self.gap) >= _UNITS


def impossible_bars(symbol: str, bars: Bars, real: Collection[date]) -> Iterator[SuspectBar]:
    """Yield each bar that is repeated, impossible, or has a range like a misprint."""
    opens, high, low, close, _ = bars.columns()
    days = bars.dates.view(np.int64)  # Numpy compares integers far faster than dates.
    repeated = days[1:] == days[:-1]
    lower, upper = np.minimum(opens, close), np.maximum(opens, close)
    odd = (low <= 0) | (high < low) | (np.maximum(upper, high) > _STRAY * np.minimum(lower, low))
    for row in _rows_where(repeated):
        day = bars.day(row)
        yield SuspectBar(day, "there are two different bars", "Keep one row for each date.")
    for row in _rows_where(odd):
        day = bars.day(row)
        if reason := _why_impossible(bars, row):
            yield SuspectBar(day, reason, "Correct the prices, or delete the row.")
        elif day not in real and _is_a_spike(bars, row):
            reason = f"the range is {low[row]:.10g} to {high[row]:.10g}, like a misprint"
            yield SuspectBar(day, reason, f"Correct the prices. {how_to_confirm_move(symbol, day)}")


def _why_impossible(bars: Bars, row: int) -> str | None:
    """Return the first reason why no market can have made a bar; None if there is none."""
    names = ("open", "high", "low", "close")
    price = {name: column.item(row) for name, column in zip(names, bars.columns(), strict=False)}
    high, low = price["high"], price["low"]
    for name in names:
        if price[name] <= 0:
            return f"the {name} {price[name]:.10g} is not above zero"
    if high < low:
        return f"the high {high:.10g} is below the low"
    for name in ("open", "close"):
        if not low / _STRAY <= price[name] <= high * _STRAY:
            return f"the {name} {price[name]:.10g} is far outside that day's high and low"
    return None


def _is_a_spike(bars: Bars, row: int) -> bool:
    """Tell whether a bar's open, high or low lies many times off its close and the one before."""
    closes = bars.close[max(row - 1, 0) : row + 1]
    high, low = bars.high[row], bars.low[row]
    far = _SPIKE if row else _HIGH_SPIKE
    top = closes.max()
    is_high = bars.open[row] >= top * far or high >= top * _HIGH_SPIKE
    return bool(is_high or low * far <= closes.min() or high >= low * _UNITS)


def swings(symbol: str, bars: Bars, gaps: Series, real: Collection[date]) -> Iterator[SuspectBar]:
    """Yield each bar whose open is far off the last close, but whose own close has come back.

    Far is about half or double. A bar that moves threefold from open to close is yielded too.
    """
    within = bars.close / bars.open
    moves = np.concatenate([gaps, within])
    if moves.min(initial=1) > _OPEN_GAP and moves.max(initial=1) < 1 / _OPEN_GAP:
        return
    undone = (np.minimum(gaps, 1 / gaps) <= _OPEN_GAP) & ~_lasts_to_the_close(gaps, gaps * within)
    for row in _rows_where(undone | (np.maximum(within, 1 / within) >= _SPIKE)):
        if row and (day := bars.day(row)) not in real:
            move = f"{_describe_gap(bars, row, gaps.item(row))} and closes at {bars.close[row]:.6g}"
            yield SuspectBar(day, f"{move}, like a misprint", how_to_confirm_move(symbol, day))


def _lasts_to_the_close(gaps: Series, closed: Series) -> NDArray[np.bool_]:
    """Tell for each gap whether the close is still far from the last one, on the same side.

    Both the open (`gaps`) and the close (`closed`) are given as multiples of the last close.
    """
    return np.where(gaps < 1, closed <= _CLOSE_GAP, closed >= 1 / _CLOSE_GAP)


def is_doubtful_dividend(cash: float, before: float, opened: float, closed: float) -> bool:
    """Tell whether a dividend is at least a tenth of the close `before`, yet hardly lowers it.

    That is so if neither the open nor the close falls by a third of the dividend.
    """
    return cash >= _LARGE_DIVIDEND * before and before - min(opened, closed) < cash / 3


def doubtful_dividends(
    symbol: str, prices: Prices, real: Collection[date], splits_are_sure: bool
) -> Iterator[SuspectBar]:
    """Yield each dividend of a tenth of the price or more with which the price does not fall.

    One as large as the price is always yielded. Unless `splits_are_sure`, a split on the same day
    may be wrong, so a dividend also passes if the price falls with it when that split is ignored.
    """
    bars = prices.bars
    for row, ex in prices.ex_dates.items():
        before = bars.close.item(row - 1) / ex.split
        cash = ex.dividend
        if cash < _LARGE_DIVIDEND * before:
            continue
        day = bars.day(row)
        opened = bars.open.item(row)
        reason = f"the dividend of {cash:.6g} is {cash / before:.0%} of the price"
        closes_before = [before] if splits_are_sure else [before, before * ex.split]
        if cash >= before:
            yield SuspectBar(day, reason, "Correct or clear it.")
        elif day not in real and all(
            is_doubtful_dividend(cash, close, opened, bars.close.item(row))
            for close in closes_before
        ):
            yield SuspectBar(
                day,
                f"{reason}, which does not fall with it ({before:.6g} to {opened:.6g})",
                f'If it was real, add "{day}" to {_toml_key(symbol)} in [data.real_dividends].',
            )


def unseen_dividends(symbol: str, history: History, real: Collection[date]) -> Iterator[SuspectBar]:
    """Yield each large dividend dated between a company's last bar and its merger or rename.

    No price can confirm such a dividend. Large is a tenth of the last close or more.
    """
    ends = [action.ex_date for action in history.actions if action.payout is not None]
    for end in ends:
        bars = history.bars.until(end - timedelta(days=1))
        if not bars:
            continue
        for day, cash in history.dividends.items():
            share = cash / bars.close.item(-1)
            if bars.day(-1) < day < end and share >= _LARGE_DIVIDEND and day not in real:
                yield SuspectBar(
                    day,
                    f"the dividend of {cash:.6g} is {share:.0%} of the price, with no bar after it",
                    f'If it was real, add "{day}" to {_toml_key(symbol)} in [data.real_dividends].',
                )


def overnight_gaps(prices: Prices) -> Series:
    """Return each open divided by the close before it, adjusted for that day's split or dividend.

    So 1 means no move overnight. The first bar gets 1.
    """
    bars = prices.bars
    before = np.concatenate([bars.open[:1], bars.close[:-1]])
    rows, scales, _ = prices.steps
    before[rows] *= scales
    return bars.open / before


def contradicted_splits(
    symbol: str, prices: Prices, real: Collection[date], recovered: bool
) -> Iterator[ContradictedSplit]:
    """Yield each recorded split that the prices do not show, or show on another day.

    Prices that were `recovered` from adjusted ones jump with a split even if it is misdated, so for
    those a second jump nearby is looked for.
    """
    splits = {
        row: ex.split
        for row, ex in prices.ex_dates.items()
        if ex.split != 1 and abs(math.log(ex.split)) > VISIBLE_SPLIT
    }
    if not splits:
        return
    bars = prices.bars
    gaps = np.log(overnight_gaps(prices))
    for row, ratio in splits.items():
        size = math.log(ratio)
        recorded = bars.day(row)
        moves = gaps[row], gaps[row] + math.log(bars.close[row] / bars.open[row])
        price_ignores_split = recorded not in real and all(
            abs(move / size - 1) < 1 / 3 for move in moves
        )
        # Something else may have moved the price that day. Then only a jump nearby tells.
        is_contradicted = recorded not in real and all(abs(move / size) > 1 / 3 for move in moves)
        if not (is_contradicted or recovered):
            continue
        reach = _FAR_FROM_A_SPLIT if price_ignores_split else _NEAR_A_SPLIT
        near = range(max(row - reach, 1), min(row + reach + 1, len(bars)))
        errors = {
            at: abs(gaps[at] / size + 1)
            for at in near
            if bars.day(at) not in real and (recovered or at != row)
        }
        jumps = [at for at, error in errors.items() if error < 0.1]
        if price_ignores_split and not jumps:  # The night of the split has had a move of its own.
            jumps = [
                a for a, error in errors.items() if error < 0.25 and abs(a - row) <= _NEAR_A_SPLIT
            ]
        shown = min(jumps, key=lambda at: abs(at - row), default=None)
        if shown is not None:
            gaps[shown] = 0
        elif not price_ignores_split:
            continue
        day = recorded if shown is None else bars.day(shown)
        if shown is None:
            reason = f"the price does not move with the recorded split of {ratio:.6g}"
        elif shown == row:
            reason = "the prices before this split are declared to be adjusted for it, and are not"
        else:
            reason = f"the price jumps as by the split that is recorded on {recorded}"
        remedy = f"Correct the split's date or ratio. {how_to_confirm_move(symbol, day)}"
        counted_twice = shown == row or (shown is not None and not is_contradicted)
        yield ContradictedSplit(SuspectBar(day, reason, remedy), row, shown, counted_twice)


def jumps(symbol: str, prices: Prices, gaps: Series, real: Collection[date]) -> Iterator[Jump]:
    """Yield each overnight move to about half or double, or beyond, that mostly lasts to the close.

    It may be a split that nobody has recorded, or a change of units.
    """
    bars = prices.bars
    large = (gaps <= _OPEN_GAP) | (gaps >= 1 / _OPEN_GAP)
    if large.any():
        large &= _lasts_to_the_close(gaps, gaps * bars.close / bars.open)
    for row in _rows_where(large):
        day = bars.day(row)
        gap = gaps.item(row)
        if day in real:
            continue
        splits = [at for at, ex in prices.ex_dates.items() if ex.split != 1]
        beside = [at for at in splits if abs(at - row) <= _BESIDE_A_SPLIT]
        times = round(max(gap, 1 / gap))
        move = _describe_gap(bars, row, gap)
        if max(gap, 1 / gap) >= _UNITS:
            reason = f"{move}, {times}-fold, like a change of units"
            suspect = SuspectBar(
                day, reason, f"Correct the data. {how_to_confirm_move(symbol, day)}"
            )
        elif beside:
            reason = f"{move}, which does not fit the split recorded on {bars.day(beside[0])}"
            suspect = SuspectBar(
                day,
                reason,
                f"Correct the split's date or ratio. {how_to_confirm_move(symbol, day)}",
            )
        else:
            new, old = (times, 1) if gap < 1 else (1, times)
            suspect = _unrecorded_split(symbol, day, move, new, old)
        yield Jump(suspect, row, gap, bool(beside))


def small_splits(
    symbol: str, bars: Bars, gaps: Series, real: Collection[date]
) -> Iterator[SuspectBar]:
    """Yield each gap that looks like an unrecorded small split, such as 3-for-2.

    It is within 1% of that ratio and lasts to the close, and its volume does not point to news.
    """
    for row in _rows_where((gaps < 0.81) | (gaps > 1.23)):
        day = bars.day(row)
        gap = gaps.item(row)
        lasts = math.log(gap * bars.close[row] / bars.open[row]) / math.log(gap) > 0.5
        if not lasts or day in real:
            continue
        for pair in _SMALL_SPLITS:
            new, old = pair if gap < 1 else pair[::-1]
            if abs(gap * new / old - 1) <= 0.01 and not _shows_news(bars, row, new / old):
                yield _unrecorded_split(symbol, day, _describe_gap(bars, row, gap), new, old)


def _shows_news(bars: Bars, row: int, ratio: float) -> bool:
    """Tell whether a day's volume is over three times what a split of that ratio would explain."""
    usual = np.median(bars.volume[max(row - _USUAL_VOLUME_DAYS, 0) : row])
    return bool(bars.volume[row] > _NEWS_VOLUME * max(ratio, 1) * usual > 0)


def _rows_where(mask: NDArray[np.bool_]) -> list[int]:
    """Return the rows at which the mask is true."""
    rows: list[int] = mask.nonzero()[0].tolist()
    return rows


def _describe_gap(bars: Bars, row: int, gap: float) -> str:
    """Return the words for an overnight gap, such as "the price goes from 100 to 50"."""
    opened = bars.open[row]
    return f"the price goes from {opened / gap:.6g} to {opened:.6g}"


def _unrecorded_split(symbol: str, day: date, move: str, new: int, old: int) -> SuspectBar:
    """Describe a move that looks like a split of `new` shares for `old`, and how to record it."""
    return SuspectBar(
        day,
        f"{move}, like an unrecorded {new}-for-{old} split",
        f"If it was one, add {day} = {new / old:.6g} to [data.splits.{_toml_key(symbol)}]. "
        + how_to_confirm_move(symbol, day),
    )


def how_to_confirm_move(symbol: str, day: date) -> str:
    """Return the sentence that tells the user how to declare a day's move real."""
    return f'If the move was real, add "{day}" to {_toml_key(symbol)} in [data.real_moves].'


def _toml_key(symbol: str) -> str:
    """Return a symbol as a TOML key, in quotes if it needs them."""
    return symbol if symbol.replace("-", "").isalnum() else f'"{symbol}"'

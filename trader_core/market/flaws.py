"""Finds the prices and events that would make a book lose or gain money that no market moved."""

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


class Flaw(NamedTuple):
    day: date
    fault: str
    remedy: str


class Misfit(NamedTuple):
    """A recorded split that the prices contradict."""

    flaw: Flaw
    recorded: int
    shown: int | None
    """The row on which the prices do jump by its ratio, if any."""
    counted_twice: bool
    """The prices before it were declared to be adjusted for it, and were not."""


class Jump(NamedTuple):
    flaw: Flaw
    row: int
    gap: float
    """The open over the close before, allowing for what is listed."""
    beside_a_split: bool = False

    @property
    def is_of_units(self) -> bool:
        return max(self.gap, 1 / self.gap) >= _UNITS


def impossible_bars(symbol: str, bars: Bars, real: Collection[date]) -> Iterator[Flaw]:
    """Yield one flaw for each day whose bar no market can have made."""
    opens, high, low, close, _ = bars.columns()
    days = bars.dates.view(np.int64)  # Numpy compares integers far faster than dates.
    repeated = days[1:] == days[:-1]
    lower, upper = np.minimum(opens, close), np.maximum(opens, close)
    odd = (low <= 0) | (high < low) | (np.maximum(upper, high) > _STRAY * np.minimum(lower, low))
    for row in _rows_where(repeated):
        day = bars.day(row)
        yield Flaw(day, "there are two different bars", "Keep one row for each date.")
    for row in _rows_where(odd):
        day = bars.day(row)
        if fault := _impossible(bars, row):
            yield Flaw(day, fault, "Correct the prices, or delete the row.")
        elif day not in real and _is_a_spike(bars, row):
            fault = f"the range is {low[row]:.10g} to {high[row]:.10g}, like a misprint"
            yield Flaw(day, fault, f"Correct the prices. {if_real(symbol, day)}")


def _impossible(bars: Bars, row: int) -> str | None:
    names = ("open", "high", "low", "close")
    price = {name: column.item(row) for name, column in zip(names, bars.columns(), strict=False)}
    high, low = price["high"], price["low"]
    faults = [(name, "is not above zero") for name in names if price[name] <= 0]
    faults += [("high", "is below the low")] * (high < low)
    faults += [
        (name, "is far outside that day's high and low")
        for name in ("open", "close")
        if not low / _STRAY <= price[name] <= high * _STRAY
    ]
    return next((f"the {name} {price[name]:.10g} {why}" for name, why in faults), None)


def _is_a_spike(bars: Bars, row: int) -> bool:
    closes, high, low = bars.close[max(row - 1, 0) : row + 1], bars.high[row], bars.low[row]
    far, top = _SPIKE if row else _HIGH_SPIKE, closes.max()
    is_high = bars.open[row] >= top * far or high >= top * _HIGH_SPIKE
    return bool(is_high or low * far <= closes.min() or high >= low * _UNITS)


def swings(symbol: str, bars: Bars, gaps: Series, real: Collection[date]) -> Iterator[Flaw]:
    """Yield each jump that is undone by the close, and each threefold move within a day."""
    within = bars.close / bars.open
    moves = np.concatenate([gaps, within])
    if moves.min(initial=1) > _OPEN_GAP and moves.max(initial=1) < 1 / _OPEN_GAP:
        return
    undone = (np.minimum(gaps, 1 / gaps) <= _OPEN_GAP) & ~_lasts(gaps, gaps * within)
    for row in _rows_where(undone | (np.maximum(within, 1 / within) >= _SPIKE)):
        if row and (day := bars.day(row)) not in real:
            move = f"{_move(bars, row, gaps.item(row))} and closes at {bars.close[row]:.6g}"
            yield Flaw(day, f"{move}, like a misprint", if_real(symbol, day))


def _lasts(gaps: Series, closed: Series) -> NDArray[np.bool_]:
    return np.where(gaps < 1, closed <= _CLOSE_GAP, closed >= 1 / _CLOSE_GAP)


def is_doubtful_dividend(cash: float, before: float, opened: float, closed: float) -> bool:
    """Tell whether it is a tenth of the price, and no open or close falls by a third of it."""
    return cash >= _LARGE_DIVIDEND * before and before - min(opened, closed) < cash / 3


def doubtful_dividends(
    symbol: str, prices: Prices, real: Collection[date], splits_are_sure: bool
) -> Iterator[Flaw]:
    """Yield each large dividend that the prices do not show.

    Until the splits are sure, one passes that the prices would show if its day had no split.
    """
    bars = prices.bars
    for row, ex in prices.ex_dates.items():
        before, cash = bars.close.item(row - 1) / ex.split, ex.dividend
        if cash < _LARGE_DIVIDEND * before:
            continue
        day, opened = bars.day(row), bars.open.item(row)
        fault = f"the dividend of {cash:.6g} is {cash / before:.0%} of the price"
        if cash >= before:
            yield Flaw(day, fault, "Correct or clear it.")
        elif day not in real and all(
            is_doubtful_dividend(cash, close, opened, bars.close.item(row))
            for close in ([before] if splits_are_sure else [before, before * ex.split])
        ):
            yield Flaw(
                day,
                f"{fault}, which does not fall with it ({before:.6g} to {opened:.6g})",
                f'If it was real, add "{day}" to {_key(symbol)} in [data.real_dividends].',
            )


def unseen_dividends(symbol: str, history: History, real: Collection[date]) -> Iterator[Flaw]:
    """Yield each large dividend between a company's last bar and its end, which no price shows."""
    ends = [action.ex_date for action in history.actions if action.payout is not None]
    for end in ends:
        if not (bars := history.bars.until(end - timedelta(days=1))):
            continue
        for day, cash in history.dividends.items():
            share = cash / bars.close.item(-1)
            if bars.day(-1) < day < end and share >= _LARGE_DIVIDEND and day not in real:
                yield Flaw(
                    day,
                    f"the dividend of {cash:.6g} is {share:.0%} of the price, with no bar after it",
                    f'If it was real, add "{day}" to {_key(symbol)} in [data.real_dividends].',
                )


def overnight_gaps(prices: Prices) -> Series:
    """Return each open over the close before it, allowing for what is listed. The first is 1."""
    bars = prices.bars
    before = np.concatenate([bars.open[:1], bars.close[:-1]])
    rows, scales, _ = prices.steps
    before[rows] *= scales
    return bars.open / before


def misfit_splits(
    symbol: str, prices: Prices, real: Collection[date], recovered: bool
) -> Iterator[Misfit]:
    """Prices that were `recovered` from adjusted ones jump with a split even if it is misdated."""
    splits = {
        row: ex.split
        for row, ex in prices.ex_dates.items()
        if ex.split != 1 and abs(math.log(ex.split)) > VISIBLE_SPLIT
    }
    bars, gaps = prices.bars, np.log(overnight_gaps(prices)) if splits else np.array([])
    for row, ratio in splits.items():
        size, recorded = math.log(ratio), bars.day(row)
        moves = gaps[row], gaps[row] + math.log(bars.close[row] / bars.open[row])
        stays = recorded not in real and all(abs(move / size - 1) < 1 / 3 for move in moves)
        # Something else may have moved the price that day. Then only a jump nearby tells.
        misfits = recorded not in real and all(abs(move / size) > 1 / 3 for move in moves)
        if not (misfits or recovered):
            continue
        reach = _FAR_FROM_A_SPLIT if stays else _NEAR_A_SPLIT
        near = range(max(row - reach, 1), min(row + reach + 1, len(bars)))
        errors = {
            at: abs(gaps[at] / size + 1)
            for at in near
            if bars.day(at) not in real and (recovered or at != row)
        }
        jumps = [at for at, error in errors.items() if error < 0.1]
        if stays and not jumps:  # The night of the split has had a move of its own.
            jumps = [
                a for a, error in errors.items() if error < 0.25 and abs(a - row) <= _NEAR_A_SPLIT
            ]
        shown = min(jumps, key=lambda at: abs(at - row), default=None)
        if shown is not None:
            gaps[shown] = 0
        elif not stays:
            continue
        day = recorded if shown is None else bars.day(shown)
        if shown is None:
            fault = f"the price does not move with the recorded split of {ratio:.6g}"
        elif shown == row:
            fault = "the prices before this split are declared to be adjusted for it, and are not"
        else:
            fault = f"the price jumps as by the split that is recorded on {recorded}"
        remedy = f"Correct the split's date or ratio. {if_real(symbol, day)}"
        counted_twice = shown == row or (shown is not None and not misfits)
        yield Misfit(Flaw(day, fault, remedy), row, shown, counted_twice)


def jumps(symbol: str, prices: Prices, gaps: Series, real: Collection[date]) -> Iterator[Jump]:
    """Yield each gap that is as large as a 2-for-1 split's, and mostly lasts the day."""
    bars = prices.bars
    large = (gaps <= _OPEN_GAP) | (gaps >= 1 / _OPEN_GAP)
    if large.any():
        large &= _lasts(gaps, gaps * bars.close / bars.open)
    for row in _rows_where(large):
        day, gap = bars.day(row), gaps.item(row)
        if day in real:
            continue
        splits = [at for at, ex in prices.ex_dates.items() if ex.split != 1]
        beside = [at for at in splits if abs(at - row) <= _BESIDE_A_SPLIT]
        times, move = round(max(gap, 1 / gap)), _move(bars, row, gap)
        if max(gap, 1 / gap) >= _UNITS:
            fault = f"{move}, {times}-fold, like a change of units"
            flaw = Flaw(day, fault, f"Correct the data. {if_real(symbol, day)}")
        elif beside:
            fault = f"{move}, which does not fit the split recorded on {bars.day(beside[0])}"
            flaw = Flaw(day, fault, f"Correct the split's date or ratio. {if_real(symbol, day)}")
        else:
            flaw = _like_a_split(symbol, day, move, *((times, 1) if gap < 1 else (1, times)))
        yield Jump(flaw, row, gap, bool(beside))


def small_splits(symbol: str, bars: Bars, gaps: Series, real: Collection[date]) -> Iterator[Flaw]:
    """Yield each lasting gap within 1% of a common ratio below 2, unless its volume shows news."""
    for row in _rows_where((gaps < 0.81) | (gaps > 1.23)):
        day, gap = bars.day(row), gaps.item(row)
        lasts = math.log(gap * bars.close[row] / bars.open[row]) / math.log(gap) > 0.5
        for pair in _SMALL_SPLITS if lasts and day not in real else ():
            new, old = pair if gap < 1 else pair[::-1]
            if abs(gap * new / old - 1) <= 0.01 and not _shows_news(bars, row, new / old):
                yield _like_a_split(symbol, day, _move(bars, row, gap), new, old)


def _shows_news(bars: Bars, row: int, ratio: float) -> bool:
    """A split multiplies the volume by its ratio. News of that size multiplies it far more."""
    usual = np.median(bars.volume[max(row - _USUAL_VOLUME_DAYS, 0) : row])
    return bool(bars.volume[row] > _NEWS_VOLUME * max(ratio, 1) * usual > 0)


def _rows_where(mask: NDArray[np.bool_]) -> list[int]:
    rows: list[int] = mask.nonzero()[0].tolist()
    return rows


def _move(bars: Bars, row: int, gap: float) -> str:
    opened = bars.open[row]
    return f"the price goes from {opened / gap:.6g} to {opened:.6g}"


def _like_a_split(symbol: str, day: date, move: str, new: int, old: int) -> Flaw:
    return Flaw(
        day,
        f"{move}, like an unrecorded {new}-for-{old} split",
        f"If it was one, add {day} = {new / old:.6g} to [data.splits.{_key(symbol)}]. "
        + if_real(symbol, day),
    )


def if_real(symbol: str, day: date) -> str:
    return f'If the move was real, add "{day}" to {_key(symbol)} in [data.real_moves].'


def _key(symbol: str) -> str:
    return symbol if symbol.replace("-", "").isalnum() else f'"{symbol}"'

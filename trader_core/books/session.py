"""One trading day's prices and corporate actions, in the form that books use."""

import math
from collections.abc import Mapping, Sequence
from datetime import date
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trader_core.api.actions import CorporateAction
from trader_core.api.bars import Series

VISIBLE_SPLIT = math.log(1.19)
"""A split of a smaller log ratio cannot be told from an ordinary move in the price."""
ALL_COLUMNS = slice(None)
_TICK = Decimal("0.0001")


def to_price(value: float) -> Decimal:
    """Round to four decimals, or to six digits under 1, so that no price becomes zero."""
    return _TICK * round(value * 10_000) if value >= 1 else Decimal(f"{value:.6g}")


class ExDate(NamedTuple):
    """A company's corporate actions at one open. Amounts are per share after the split."""

    split: float = 1.0
    dividend: float = 0.0
    new_shares: tuple[tuple[str, float], ...] = ()
    """The other symbols that a holder gets, with how many of each."""
    spun_off: float = 0.0
    """The value that leaves the share with those, going by its own fall."""
    payout: float | None = None
    """Set when the shares cease to exist: the cash for each."""
    in_kind: float = 0.0
    """The worth of shares that were due, and that a real account has not got."""

    @classmethod
    def of(cls, action: CorporateAction) -> "ExDate":
        """Return one listed action's split, dividend, new shares and payout as an `ExDate`."""
        new = ((action.new_symbol, action.new_shares),) if action.new_symbol else ()
        return cls(action.split, action.dividend, new, payout=action.payout)

    def then(self, later: "ExDate") -> "ExDate":
        """Return this action and a later one as one, with amounts per share after both splits."""
        payouts = [ex.payout for ex in (self, later) if ex.payout is not None]
        return ExDate(
            self.split * later.split,
            self.dividend / later.split + later.dividend,
            (*((symbol, n / later.split) for symbol, n in self.new_shares), *later.new_shares),
            self.spun_off / later.split + later.spun_off,
            sum(payouts) if payouts else None,
        )

    @property
    def ratio(self) -> Fraction:
        """The split as the exact ratio that was meant: 0.333333 is one for three."""
        return exact_ratio(self.split)

    @property
    def shares(self) -> float:
        """How many shares each one becomes in the split."""
        return 1.0 if self.split == 1 else float(self.ratio)

    @property
    def restructures(self) -> bool:
        """Whether it brings shares of another company, or ends this one's."""
        return bool(self.new_shares) or self.payout is not None

    @property
    def is_spin_off(self) -> bool:
        """Whether it brings shares of another company, while this one's go on."""
        return bool(self.new_shares) and self.payout is None

    @property
    def is_rename(self) -> bool:
        """Whether each share becomes exactly one of another symbol, with no cash."""
        return self.payout == 0 and [shares for _, shares in self.new_shares] == [1]

    def scale(self, last_close: float) -> float:
        """Return what to multiply an earlier price by, to compare it with those after the action.

        That is 0.5 for a two-for-one split, and 0.98 for a dividend of 2 on a `last_close` of 100.
        """
        return 1 / self.shares - (self.dividend + self.spun_off + self.in_kind) / last_close


@lru_cache
def exact_ratio(ratio: float) -> Fraction:
    """Return the simple fraction that a rounded split ratio stands for: 1/3 for 0.333333.

    A ratio of at most three decimals, such as a spin-off's 1.253, was probably not rounded, so only
    a very simple fraction replaces it.
    """
    simple = Fraction(ratio).limit_denominator(20 if round(ratio, 3) == ratio else 200)
    return simple if abs(simple / ratio - 1) < 2e-4 else Fraction(str(ratio))


class Session(NamedTuple):
    """One day's unadjusted prices, as arrays in the order of `symbols`. NaN means no bar."""

    day: date
    symbols: Sequence[str]
    column: Mapping[str, int]
    priced: NDArray[np.bool_] | slice
    """Selects the columns that have a close: a mask, or `ALL_COLUMNS`, which is faster."""
    open: Series
    low: Series
    close: Series
    ex_dates: Mapping[str, ExDate]

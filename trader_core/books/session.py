"""One trading day's prices, as the books meet them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trader_core.api.bars import Series

LATE_NOTICE = timedelta(days=30)
"""How long after its ex-date a split or dividend is still looked for."""
_TICK = Decimal("0.0001")


def to_price(value: float) -> Decimal:
    """Round to four decimals, or to six digits under 1, so that no price becomes zero."""
    return round(value * 10_000) * _TICK if value >= 1 else Decimal(f"{value:.6g}")


@dataclass(frozen=True, slots=True)
class ExDate:
    """A split, a dividend or both, taking effect at a session's open."""

    split: float = 1.0
    dividend: float = 0.0
    """Per share after the split."""

    @property
    def ratio(self) -> Fraction:
        """The split as the exact ratio that was meant: 0.333333 is one for three."""
        simple = Fraction(self.split).limit_denominator(200)
        return simple if abs(simple / self.split - 1) < 2e-4 else Fraction(str(self.split))

    def scale(self, last_close: float) -> float:
        """Return the factor that carries a price from before the ex-date across it."""
        return 1 / float(self.ratio) - self.dividend / last_close


class Session(NamedTuple):
    """As-traded prices by column. NaN marks a symbol that has no bar that day."""

    day: date
    symbols: Sequence[str]
    column: Mapping[str, int]
    priced: NDArray[np.bool_]
    open: Series
    low: Series
    close: Series
    ex_dates: Mapping[str, ExDate]

"""How many shares a day's market could have filled, going by its bar."""

import math
from decimal import Decimal

import numpy as np

from trader_core.market.prices import Prices

_SHARE_OF_VOLUME = 0.25
_LIMIT_MOVE = 0.0495  # A limit of 5% is rounded to the tick.


class Liquidity:
    """One symbol's halts, locked days and volumes. Each day's rests on no later bar."""

    def __init__(self, prices: Prices) -> None:
        bars = prices.bars
        self._volume, traded = bars.volume, bars.volume > 0
        self._closed_to: dict[int, tuple[int, ...]] = {}
        if (flat := bars.high == bars.low).any():
            # A fund or an index has one price and no volume every day, and is not halted.
            had_volume, had_range = np.logical_or.accumulate([traded, ~flat], axis=1)
            moves = prices.growth() - 1
            repeated = np.append(False, bars.close[1:] == bars.close[:-1])
            halted = flat & ~traded & (had_volume | (had_range & repeated))
            locked = flat & (traded | had_range)
            for rows, sides in (
                (locked & (moves >= _LIMIT_MOVE), (+1,)),
                (locked & (moves <= -_LIMIT_MOVE), (-1,)),
                (halted, (+1, -1)),
            ):
                self._closed_to |= dict.fromkeys(np.flatnonzero(rows).tolist(), sides)
        least = np.where(traded, bars.volume, 1e18).min(initial=1e18)
        self.always = Decimal(0 if self._closed_to else int(least * _SHARE_OF_VOLUME))
        """An order of up to this many shares fills on any of its days."""

    def is_halted(self, row: int) -> bool:
        return len(self._closed_to.get(row, ())) == 2

    def shares(self, row: int, direction: int) -> float | None:
        """Return the most that a buy (+1) or a sale (-1) gets; None if that side cannot trade."""
        if direction in self._closed_to.get(row, ()):
            return None
        volume = self._volume.item(row)
        return math.floor(volume * _SHARE_OF_VOLUME) if 0 < volume < math.inf else math.inf

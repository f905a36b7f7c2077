"""The decider for a book whose outlooks were made elsewhere."""

from collections.abc import Mapping, Sequence

import numpy as np

from trader_core.api.bars import Series
from trader_core.api.decision import Decision
from trader_core.books.sizing import Proposal
from trader_core.deciders.decider import BookDay


class SignalsDecider:
    """Gives each day's row of a table as the book's outlooks, and trades nothing."""

    reads_history = False
    idle = Decision("hold", "It passes on any score as its outlook, and holds nothing.")

    def __init__(self, outlooks: Series) -> None:
        """`outlooks` has the rows and the columns of the command's snapshot."""
        self._outlooks = outlooks

    def symbols_to_advise(self, day: BookDay) -> Sequence[str]:
        """Return no symbols, since it asks nobody."""
        return ()

    def propose(self, day: BookDay) -> list[Proposal]:
        """Return a HOLD on each holding of an earlier strategy, which the engine then sells."""
        market = day.market
        held = filter(market.has_bar, day.undecided(day.book.positions))
        return [Proposal(market.day, symbol, self.idle, market.close(symbol)) for symbol in held]

    def outlooks(self, day: BookDay, proposals: Sequence[Proposal]) -> Series | None:
        """Return the day's outlook on each loaded symbol, or NaN; None if there are none."""
        outlooks: Series = self._outlooks[day.market.index]
        return None if np.isnan(outlooks).all() else outlooks

    def readings(self, day: BookDay, symbol: str) -> Mapping[str, float]:
        """Return the symbol's close."""
        return {"close": day.market.close(symbol)}

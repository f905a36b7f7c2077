"""What a book has held, worked out from its events."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import groupby

import numpy as np

from trader_core.analysis.prices import RecordedPrices
from trader_core.books.actions import ACTION
from trader_core.books.book import SALES, ZERO
from trader_core.books.rates import BUY_RATE_CORRECTED
from trader_core.journal.database import IsoDay
from trader_core.journal.decisions import Filter
from trader_core.journal.events import EventRow
from trader_core.journal.journal import Journal


def daily_holdings(
    journal: Journal, prices: RecordedPrices, book: str, days: Sequence[IsoDay]
) -> Iterator[tuple[IsoDay, dict[str, Decimal], list[float]]]:
    """Yield, for each of `days`: the day, the shares held at its close by symbol, and their prices.

    The prices are in the account's currency and in the order of the symbols. One is NaN where the
    journal has no price for the symbol so far.
    """
    events = journal.events.find(Filter([book]))
    held: dict[str, Decimal] = {}
    event = next(events, None)
    for day in days:
        while event and event.day <= day:
            if event.symbol:
                held[event.symbol] = held.get(event.symbol, ZERO) + Decimal(event.shares)
                if not held[event.symbol]:
                    del held[event.symbol]
            event = next(events, None)
        shares = dict(sorted(held.items()))
        columns = np.array([prices.column[symbol] for symbol in shares], dtype=int)
        yield day, shares, prices.share_values[prices.row[day], columns].tolist()


@dataclass(slots=True)
class RoundTrip:
    """One position, from its first share to its last."""

    symbol: str
    entered: IsoDay | None
    """None for one that was handed over or settled in, whose purchase this book does not have."""
    decision: int | None
    shares: Decimal = ZERO
    bought: Decimal = ZERO
    """The shares bought, as they traded then."""
    cost: Decimal = ZERO
    proceeds: Decimal = ZERO
    """Both are after fees."""
    dividends: Decimal = ZERO
    exit: EventRow | None = None
    spun_off: bool = False
    """Part of its cost has gone to the shares that it spun off."""

    def continued_as(self, symbol: str, held: "RoundTrip | None") -> "RoundTrip":
        """Return this position as it goes on under `symbol`, after a rename or a merger.

        If the book already has a position in that symbol, `held`, the two become one.
        """
        if held is None:
            return replace(self, symbol=symbol, shares=ZERO)
        sums = {n: getattr(self, n) + getattr(held, n) for n in ("cost", "proceeds", "dividends")}
        return replace(held, **sums, spun_off=self.spun_off or held.spun_off)

    @property
    def gain(self) -> Decimal | None:
        """The position's profit or loss; None if the book has no record of its purchase."""
        if self.exit and self.exit.gain is not None:
            return Decimal(self.exit.gain)
        return self.proceeds + self.dividends - self.cost if self.entered else None


def round_trips(journal: Journal, book: str) -> Iterator[RoundTrip]:
    """Yield the positions that the book has closed.

    One that was written off in a hand-over, as when a shadow takes over the live account, is not
    yielded.
    """
    trips: dict[str, RoundTrip] = {}
    successors: dict[str, str] = {}
    for event in with_corrections(journal.events.find(Filter([book]))):
        symbol = event.symbol
        shares = Decimal(event.shares)
        cash = Decimal(event.cash) - Decimal(event.transfer or 0)
        origin = (event.cause or "").removeprefix(ACTION)
        if event.kind == "spin_off" and origin in trips:
            trips[origin].spun_off = True
        if event.kind in ("rename", "merger") and symbol and origin != symbol and origin in trips:
            old = trips.pop(origin)
            trips[symbol] = old.continued_as(symbol, trips.get(symbol))
            successors[origin] = symbol
        elif event.kind in ("rename", "merger") and symbol in successors:
            trips[successors.pop(symbol)].proceeds += cash
            continue
        if event.kind == "transfer":
            continue
        if symbol is None or (symbol not in trips and shares <= 0):
            continue
        if symbol not in trips:
            trips[symbol] = RoundTrip(
                symbol, event.day if event.kind == "buy" else None, event.decision
            )
        trip = trips[symbol]
        trip.shares += shares
        if event.kind == "buy":
            trip.bought += shares
            trip.cost -= cash
        elif event.kind == "dividend":
            trip.dividends += cash
        else:
            trip.proceeds += cash
        if not trip.shares:
            trip.exit = event
            if trip.spun_off and event.gain is not None:
                trip.cost = trip.proceeds + trip.dividends - Decimal(event.gain)
            del trips[symbol]
            if event.kind != "handover":
                yield trip


def with_corrections(events: Iterable[EventRow]) -> Iterator[EventRow]:
    """Yield a book's events, with each later correction added into the event that it corrects.

    The events must be in the order of their days. One that is wholly undone is left out.
    """
    for _, group in groupby(events, key=lambda event: event.day):
        kept: list[EventRow] = []
        for event in group:
            at = max((n for n, e in enumerate(kept) if _corrects(event, e)), default=None)
            if at is None:
                kept.append(event)
                continue
            was = kept[at]
            kept[at] = was._replace(
                shares=str(Decimal(was.shares) + Decimal(event.shares)),
                cash=str(Decimal(was.cash) + Decimal(event.cash)),
                price=event.price or was.price,
                gain=event.gain or was.gain,
            )
        yield from (event for event in kept if Decimal(event.shares) or Decimal(event.cash))


def _corrects(later: EventRow, event: EventRow) -> bool:
    """Tell whether `later` amends `event`, as a corrected fill or a restated corporate action."""
    is_taken_back = later.kind == "delisting" and Decimal(later.shares) > 0
    if not (later.cause or later.kind == "correction" or is_taken_back):
        return False
    if (later.book, later.symbol) != (event.book, event.symbol):
        return False
    if later.kind == "correction":
        return event.kind == "buy" if later.cause == BUY_RATE_CORRECTED else event.kind in SALES
    return (later.kind, later.cause) == (event.kind, event.cause)

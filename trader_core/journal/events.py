"""Everything that has changed a book's cash or shares."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import date
from decimal import Decimal
from typing import NamedTuple

from trader_core.books.actions import ACTION
from trader_core.books.book import Event
from trader_core.journal.database import Database, IsoDay, placeholders
from trader_core.journal.decisions import Filter

IS_FILL = "kind IN ('buy', 'sell', 'stop')"
_IS_ACTION = f"cause LIKE '{ACTION}%'"


class EventRow(NamedTuple):
    """An `Event` as it is stored, with its amounts as decimal text."""

    book: str
    day: IsoDay
    kind: str
    symbol: str | None
    shares: str
    cash: str
    price: str | None
    fee: str | None
    market_price: str | None
    gain: str | None
    decision: int | None
    stop: str | None
    cause: str | None
    transfer: str | None
    rate: str | None


class FillTotals(NamedTuple):
    """The sums over a book's fills between two closes."""

    fills: int
    traded: float
    """The worth of all fills, in the account's currency."""
    costs: float
    """Fees, and slippage where the market's price is known."""
    closed: int
    """How many positions were closed."""
    won: int
    """How many of those made a gain."""


class Slippage(NamedTuple):
    """What a book's fills between two closes cost, in fees and against the market's price."""

    fills: int
    measured: int
    """How many fills have a market price. The next two fields cover only those."""
    traded: float
    costs: float


class SymbolFlow(NamedTuple):
    """The cash that one symbol brought a book between two closes, and the shares at each."""

    symbol: str
    cash: float
    shares_at_first: float
    shares_at_last: float


class Events:
    """Reads and writes the events: fills, dividends and all else that changes cash or shares."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def add(self, book: str, events: Sequence[Event]) -> None:
        """Append events to a book's record."""
        if not events:
            return
        columns = dict(zip(Event._fields, zip(*events, strict=True), strict=True))
        ordinals = list(map(date.toordinal, columns["day"]))
        self._db.insert_columns(
            "events", {"book": [book] * len(events), **columns, "ordinal": ordinals}
        )

    def last_id(self) -> int:
        """Return the highest id of any event, or 0 if there is none."""
        return self._db.value("SELECT max(id) FROM events") or 0

    def find(self, wanted: Filter) -> Iterator[EventRow]:
        """Yield the matching events, oldest first, with corporate actions first within a day."""
        where, values = wanted.where("events")
        return self._select(f"{where} ORDER BY day, coalesce({_IS_ACTION}, 0) DESC, id", *values)

    def since(self, book: str, day: date, after_id: int) -> Iterator[tuple[int, Event]]:
        """Yield (id, event) for the book's events from `day` on and past `after_id`, by id."""
        sql = f"SELECT id, {', '.join(EventRow._fields)} FROM events WHERE id > ? AND book = ?"
        for number, *row in self._db.each(
            f"{sql} AND day >= ? ORDER BY id", after_id, book, str(day)
        ):
            yield number, _decode(EventRow._make(row))

    def last_buy(self, book: str, symbol: str, before: date) -> Event | None:
        """Return the book's last buy of a symbol before that day, or None."""
        where = "book = ? AND symbol = ? AND kind = 'buy' AND day < ? ORDER BY id DESC LIMIT 1"
        return next(map(_decode, self._select(where, book, symbol, str(before))), None)

    def restate_gain(self, event_id: int, gain: Decimal | None) -> None:
        """Set the profit or loss of the position that an event closed; None if it is open."""
        self._db.update("events", event_id, gain=None if gain is None else str(gain))

    def last_taken_back(self, book: str) -> EventRow | None:
        """Return the latest event of a symbol that took cash from the book and was no buy."""
        where = "book = ? AND symbol NOTNULL AND kind != 'buy' AND cash + 0 < 0"
        return next(self._select(f"{where} ORDER BY id DESC LIMIT 1", book), None)

    def of_kinds(self, kinds: Collection[str], first: IsoDay, last: IsoDay) -> list[EventRow]:
        """Return all books' events of these kinds, from `first` to `last` inclusive."""
        where = f"kind IN ({placeholders(kinds)}) AND day BETWEEN ? AND ? ORDER BY day, id"
        return list(self._select(where, *kinds, first, last))

    def symbols_since(self, day: date) -> set[str]:
        """Return the symbols that any book has an event of, from that day on."""
        sql = "SELECT DISTINCT symbol FROM events WHERE day >= ? AND symbol IS NOT NULL"
        return {symbol for (symbol,) in self._db.rows(sql, str(day))}

    def origins(self, book: str, kinds: Collection[str]) -> dict[str, str]:
        """Return the symbol that each of the book's symbols came from, as in {"META": "FB"}.

        `kinds` are the kinds of corporate action to look at, such as "rename" or "spin_off".
        """
        where = f"book = ? AND kind IN ({placeholders(kinds)}) AND cause != ? || symbol ORDER BY id"
        rows = self._db.rows(
            f"SELECT symbol, cause FROM events WHERE {where}", book, *kinds, ACTION
        )
        return {symbol: cause.removeprefix(ACTION) for symbol, cause in rows}

    def of_decision(self, book: str, decision: int) -> list[EventRow]:
        """Return the book's events that a decision led to, other than cancellations."""
        where = "decision = ? AND book = ? AND kind != 'cancel' ORDER BY id"
        return list(self._select(where, decision, book))

    def fills(self, wanted: Filter, last: int | None = None) -> list[EventRow]:
        """Return the matching fills, or the `last` of them, oldest first."""
        where, values = wanted.where("events")
        latest = f"{IS_FILL} AND {where} ORDER BY day DESC, id DESC LIMIT ?"
        return list(self._select(latest, *values, last or -1))[::-1]

    def fills_after(self, event_id: int, book: str) -> list[EventRow]:
        """Return the book's fills that were recorded after the event with this id."""
        return list(self._select(f"id > ? AND book = ? AND {IS_FILL}", event_id, book))

    def handovers(self, book: str, first: IsoDay, last: IsoDay) -> list[EventRow]:
        """Return the events that moved shares in or out of the book when it became the live one.

        They are those after the close of `first`, up to that of `last`.
        """
        where = "book = ? AND kind = 'handover' AND symbol IS NOT NULL AND day > ? AND day <= ?"
        return list(self._select(where, book, first, last))

    def fill_totals(self, book: str, first: IsoDay, last: IsoDay) -> FillTotals:
        """Sum the book's fills after the close of `first`, up to that of `last`."""
        sums = (
            "count(fee), total(abs(shares * price) * coalesce(rate, 1) * (fee NOTNULL)),"
            " total(fee) + total((price - market_price) * shares * coalesce(rate, 1)),"
            " count(gain), count(nullif(gain + 0 > 0, 0))"
        )
        return FillTotals._make(self._sum(sums, f"({IS_FILL} OR gain NOTNULL)", book, first, last))

    def slippage(self, book: str, first: IsoDay, last: IsoDay) -> Slippage:
        """Sum the costs of the book's fills after the close of `first`, up to that of `last`."""
        sums = (
            "count(*), count(market_price), total(abs(shares * market_price)),"
            " total((price - market_price) * shares + fee)"
        )
        return Slippage._make(self._sum(sums, IS_FILL, book, first, last))

    def flows(self, book: str, first: IsoDay, last: IsoDay) -> list[SymbolFlow]:
        """Return each symbol's cash flow between two closes, and the book's shares at each."""
        rows = self._db.rows(
            "SELECT symbol, total((cash - coalesce(transfer, 0)) * (day > ?)),"
            " total(shares * (day <= ?)), total(shares)"
            " FROM events WHERE book = ? AND symbol IS NOT NULL AND day <= ? GROUP BY symbol",
            *(first, first, book, last),
        )
        return list(map(SymbolFlow._make, rows))

    def share_changes(self, book: str) -> list[tuple[IsoDay, str, float]]:
        """Return the day, symbol and change in shares of each of the book's events."""
        sql = "SELECT day, symbol, shares + 0.0 FROM events WHERE book = ? AND symbol NOTNULL"
        return self._db.rows(sql, book)

    def _sum(self, sums: str, of: str, book: str, first: IsoDay, last: IsoDay) -> Iterable[object]:
        """Return the SQL `sums` over the book's events between two closes that meet `of`."""
        where = f"book = ? AND {of} AND day > ? AND day <= ?"
        return tuple(
            self._db.rows(f"SELECT {sums} FROM events WHERE {where}", book, first, last)[0]
        )

    def _select(self, where: str, *parameters: object) -> Iterator[EventRow]:
        """Yield the events that an SQL condition selects."""
        sql = f"SELECT {', '.join(EventRow._fields)} FROM events WHERE {where}"
        return map(EventRow._make, self._db.each(sql, *parameters))


def _decode(row: EventRow) -> Event:
    """Turn a stored event back into an `Event`, with a date and with decimal amounts."""
    return Event(
        day=date.fromisoformat(row.day),
        kind=row.kind,
        symbol=row.symbol,
        shares=Decimal(row.shares),
        cash=Decimal(row.cash),
        price=_amount(row.price),
        fee=_amount(row.fee),
        market_price=_amount(row.market_price),
        gain=_amount(row.gain),
        decision=row.decision,
        stop=_amount(row.stop),
        cause=row.cause,
        transfer=_amount(row.transfer),
        rate=_amount(row.rate),
    )


def _amount(text: str | None) -> Decimal | None:
    """Parse a stored amount. None stays None."""
    return None if text is None else Decimal(text)

"""`trader settle` accepts the broker's share count where a run could not explain it."""

import math
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from trader_core.api.broker import Broker
from trader_core.api.errors import InputError, suggest
from trader_core.api.secrets import describe
from trader_core.books.book import ZERO, Book, Event, Position, scale_price
from trader_core.books.session import ExDate, to_price
from trader_core.common.problems import Problems
from trader_core.config.build import Builder
from trader_core.execution.broker.executor import fetch_account
from trader_core.journal.days import Days
from trader_core.journal.file import locked, require_journal, writing
from trader_core.journal.journal import Journal


@dataclass(frozen=True, slots=True)
class Explanation:
    price: Decimal | None = None
    """What each missing share fetched."""
    split: float | None = None
    shares: Decimal | None = None
    """How many are the book's, where that is more than it has."""


def settle(builder: Builder, path: Path, symbol: str, explanation: Explanation) -> str:
    """Take shares beyond the book's to be the user's, and return what was done."""
    broker = builder.broker()
    if broker is None:
        raise InputError("The sim broker never differs from its books: there is nothing to settle.")
    require_journal(path)
    with locked(path), writing(path) as journal:
        name, state = journal.header.live or "", journal.broker.account()
        book = journal.books.load().get(name, Book())
        if not state or not book.mark or symbol not in book.frozen:
            raise InputError(f"{symbol} is not frozen. {suggest(symbol, book.frozen)}")
        found = _shares_at(broker, builder, journal, symbol)
        if explanation.split:
            _split(book, symbol, explanation.split)
            state.settled_splits[symbol] = book.mark.day, explanation.split
        if explanation.shares is not None:
            if not book.shares(symbol) < explanation.shares <= found:
                raise InputError(
                    f"--shares must be above the book's {book.shares(symbol):f}, "
                    f"and at most the broker's {found:f}."
                )
            _take_in(
                book, symbol, explanation.shares, journal.days, builder.limits(name).stop_loss_pct
            )
        if (missing := book.shares(symbol) - max(found, ZERO)) > 0:
            _book_out(book, symbol, missing, explanation.price)
        state.others[symbol] = others = found - book.shares(symbol)
        del book.frozen[symbol]
        journal.books.save(name, book, journal.books.config_hash(name))
        journal.broker.save(state)
        journal.commit()
    return (
        f"{name} holds {found - others:f} {symbol}; "
        f"{others:f} more in the account are not its own. "
        "The next run corrects the stop."
    )


def _shares_at(broker: Broker, builder: Builder, journal: Journal, symbol: str) -> Decimal:
    if not fetch_account(builder.tables.broker.name, broker, journal, problems := Problems()):
        raise InputError(problems.listed()[0].message)
    try:
        shares = broker.positions().get(symbol, ZERO)
        for order in journal.broker.open_orders():
            status = order.status(broker.find) if order.symbol == symbol else None
            if status and status.filled != order.filled:
                raise InputError(f"An order for {symbol} has filled since. Run `trader run` first.")
    except Exception as error:
        raise InputError(describe(error)) from None
    return shares


def _split(book: Book, symbol: str, ratio: float) -> None:
    assert book.mark
    if not (position := book.positions.get(symbol)):
        raise InputError(
            f"The book has no {symbol} left to split. Say how many are its own with --shares."
        )
    # Whether the last price is of before the split or after shows in how far it is from the entry.
    move = math.log(position.price / float(position.average_price))
    priced_since = abs(move + math.log(ratio)) < abs(move)
    book.cross_ex_date(book.mark.day, symbol, ExDate(ratio), priced_since=priced_since)


def _take_in(
    book: Book, symbol: str, total: Decimal, days: Days, stop_loss_pct: Decimal | None
) -> None:
    """Add shares at no cost, as a split does. The position starts afresh from the last close."""
    assert book.mark
    day, extra = book.mark.day, total - book.shares(symbol)
    if math.isnan(close := days.bar(symbol, day)[0]):
        raise InputError(
            f"The journal has no price of {symbol} for {day}. Mend its bars, and run first."
        )
    price, old = to_price(close), book.positions.get(symbol)
    stop = scale_price(price, 1 - float(stop_loss_pct) / 100) if stop_loss_pct else None
    opened, decision, net_cash = (
        (old.opened, old.decision, old.net_cash) if old else (None, None, ZERO)
    )
    book.hold(symbol, Position(total, price, stop, opened, decision, net_cash, close, day))
    book.events.append(Event(day, "settlement", symbol, extra, ZERO))


def _book_out(book: Book, symbol: str, missing: Decimal, price: Decimal | None) -> None:
    assert book.mark
    if price is None:
        last = to_price(book.positions[symbol].price)
        raise InputError(
            f"{missing:f} of the book's {book.shares(symbol):f} shares are gone. Say what each "
            f"fetched with --price (the last close was {last}), or use --split."
        )
    book.sold(book.mark.day, symbol, None, missing, price, ZERO, None)
    book.events[-1] = Event(book.mark.day, "settlement", symbol, -missing, missing * price, price)
    if symbol in book.sells and symbol not in book.positions:
        book.cancel(book.mark.day, symbol)

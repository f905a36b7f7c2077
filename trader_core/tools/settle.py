"""`trader settle` resolves what no run could: a frozen symbol, or a holding without prices.

A symbol is frozen, and so cannot be bought, while the broker's count of its shares differs from the
journal's.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path

from trader_core.api.broker import Broker
from trader_core.api.errors import InputError, suggest
from trader_core.api.secrets import describe
from trader_core.books.actions import PriorClose, adjust_position, book_adjustment
from trader_core.books.book import ZERO, Book, Event, Position, scale_price
from trader_core.books.rates import converted
from trader_core.books.session import ExDate, to_price
from trader_core.common.clock import utc_now
from trader_core.common.problems import Problems
from trader_core.config.build import Builder
from trader_core.execution.broker.account_check import fetch_account
from trader_core.execution.commands import last_opened
from trader_core.execution.history import BookHistory
from trader_core.execution.revaluation import revalue
from trader_core.journal.days import Days
from trader_core.journal.file import changing
from trader_core.journal.journal import Journal
from trader_core.tools.interventions import chosen_books, moment_of


@dataclass(frozen=True, slots=True)
class Explanation:
    """What the user says has happened to a symbol's shares: the options of `trader settle`."""

    price: Decimal | None = None
    """What each missing share fetched."""
    split: float | None = None
    """How many shares each one has become."""
    shares: Decimal | None = None
    """How many are the book's, where that is more than it has."""


def settle(
    builder: Callable[[], Builder], path: Path, symbol: str, said: Explanation, named: Sequence[str]
) -> list[str]:
    """Resolve a symbol as the user has `said`, in the `named` books or else in all that run.

    At a broker, a book whose count of shares differs is matched to the account. A simulated holding
    is closed at the user's price, or the price at which it was written off is corrected. Return
    sentences on what was done, or raise if nothing was.
    """
    with changing(path) as journal:
        books = chosen_books(journal, named)
        header = journal.header
        done = []
        at_broker = header.live if header.broker != "sim" else None
        for name, book in books.items():
            if name == at_broker and symbol in book.frozen:
                done.append(_accept_the_brokers_count(builder(), journal, name, book, symbol, said))
            elif said.price is None or (name == at_broker and symbol in book.positions):
                continue
            elif symbol not in book.positions:
                done += _reprice_write_off(journal, name, book, symbol, said.price)
            elif _has_no_price(journal, book.positions[symbol]):
                done.append(_close_position(journal, name, book, symbol, said.price, ended=True))
            elif named:
                _refuse_if_behind(journal, book, symbol)
                done.append(_close_position(journal, name, book, symbol, said.price, ended=False))
            journal.books.save(name, book)
        if not done:
            raise InputError(_why_nothing_was_settled(books, at_broker, symbol, said))
        journal.commit()
    return done


def _why_nothing_was_settled(
    books: dict[str, Book], at_broker: str | None, symbol: str, said: Explanation
) -> str:
    """Return the error message for a command that has changed no book.

    `at_broker` is the name of the book that trades at a real broker, if one does.
    """
    holders = [name for name, b in books.items() if symbol in b.positions and name != at_broker]
    if holders and said.price is not None:
        return f"{symbol} still has prices. To close it all the same, add --book {holders[0]}."
    if at_broker in books and symbol in books[at_broker].positions and said.price is not None:
        return (
            f"The account still has {at_broker}'s {symbol}, so the book keeps it. Once the broker "
            "has removed it, a run freezes it, and it can be settled."
        )
    known = {one for book in books.values() for one in (*book.frozen, *book.positions)}
    if symbol in known or said.price is None:
        return f"{symbol} is not frozen. In a simulated book, close or correct it with --price."
    return f"No book holds {symbol}, or has written it off. {suggest(symbol, known)}"


def _refuse_if_behind(journal: Journal, book: Book, symbol: str) -> None:
    """Raise if a session has opened since the book's last day.

    Closing the position at the last recorded close would erase what it has gained or lost since.
    """
    assert book.mark
    timetable, moment = moment_of(journal, book, utc_now())
    if last_opened(timetable, moment) > book.mark.day:
        raise InputError(
            f"{symbol} has traded since {book.mark.day}, the journal's last day. Run `trader run` "
            "after the close, and then settle it."
        )


def _has_no_price(journal: Journal, position: Position) -> bool:
    """Tell whether the position's last price is older than the last run's day."""
    run = journal.runs.last()
    return bool(run and str(position.priced_on) < run.day)


def _close_position(
    journal: Journal, name: str, book: Book, symbol: str, price: Decimal, *, ended: bool
) -> str:
    """Close a simulated position at the user's price, and return a line that says so.

    `ended` means that the symbol has no prices any more. Otherwise the difference from the market's
    price does not count as a return.
    """
    assert book.mark
    position = book.positions[symbol]
    book.write_off(book.mark.day, symbol, position.quantity, price, "settlement")
    sale = next(event for event in book.events if event.kind == "settlement")
    before = book.mark
    revalue(journal, name, book, [sale], price=lambda *_: position.price)
    moved = ZERO if ended else book.mark.equity - before.equity
    gain = (sale.gain or ZERO) - moved
    book.events[book.events.index(sale)] = sale._replace(transfer=moved or None, gain=gain)
    stale = before.stale - 1 if ended else before.stale
    book.add_mark(book.mark._replace(transfer=before.transfer + moved, stale=stale))
    return f"{name} has closed {position.quantity:f} {symbol} at {price:f}."


def _reprice_write_off(
    journal: Journal, name: str, book: Book, symbol: str, price: Decimal
) -> list[str]:
    """Correct the price at which a holding was closed without a trade, as after a delisting.

    The correction is dated on that day. Return a line that says so, or no line if the symbol's
    shares last moved in some other way.
    """
    span = journal.days.span()
    first = span[0] if span else date.max
    history = BookHistory(name, book, journal, first)
    events = list(history.events_of(symbol).items())
    moves = [(number, event) for number, event in events if event.shares]
    if not moves:
        return []
    number, sale = moves[-1]
    if sale.kind not in ("delisting", "settlement") or sale.transfer or sale.shares > 0:
        return []
    so_far = sum(
        e.cash
        for n, e in events
        if n == number or (n > number and e.kind == "correction" and not e.cause)
    )
    due = converted(-sale.shares * price, sale.rate)
    correction = Event(sale.day, "correction", symbol, ZERO, due - so_far, price)
    book.write_offs = [one for one in book.write_offs if one.symbol != symbol]
    if sale.gain is not None:
        history.restate_gain(number, symbol, sale.gain + correction.cash)
    history.book_late(correction)
    return [f"{name} now has {price:f} for each {symbol} that it closed on {sale.day}."]


def _accept_the_brokers_count(
    builder: Builder, journal: Journal, name: str, book: Book, symbol: str, said: Explanation
) -> str:
    """Match the book's shares to the account's, allow buys again, and return a line that says so.

    What the user has `said` is booked: a split, more shares, or the price of missing ones. Any
    shares beyond the book's are then taken to be the user's.
    """
    broker, state = builder.broker(), journal.broker.account()
    if broker is None or state is None:
        raise InputError(f"{symbol} is frozen at {journal.header.broker}. Name that in [broker].")
    found = _shares_at_broker(broker, builder, journal, symbol)
    if said.split:
        _book_split(book, symbol, said.split)
    if said.shares is not None:
        if not book.shares(symbol) < said.shares <= found:
            raise InputError(
                f"--shares must be above the book's {book.shares(symbol):f}, "
                f"and at most the broker's {found:f}."
            )
        _add_shares(book, symbol, said.shares, journal.days, builder.limits(name).stop_loss_pct)
    missing = book.shares(symbol) - max(found, ZERO)
    if missing > 0:
        _write_off_missing(book, symbol, missing, said.price)
    state.others[symbol] = others = found - book.shares(symbol)
    del book.frozen[symbol]
    journal.broker.save(state)
    return (
        f"{name} holds {found - others:f} {symbol}; "
        f"{others:f} more in the account are not its own. "
        "The next run corrects the stop."
    )


def _shares_at_broker(broker: Broker, builder: Builder, journal: Journal, symbol: str) -> Decimal:
    """Return the account's shares of a symbol. Raise if a fill in it is not booked yet."""
    problems = Problems()
    if not fetch_account(builder.tables.broker.name, broker, journal, problems):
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


def _book_split(book: Book, symbol: str, ratio: float) -> None:
    """Book a split that the user has named, on the book's last day."""
    assert book.mark
    if not (position := book.positions.get(symbol)):
        raise InputError(
            f"The book has no {symbol} left to split. Say how many are its own with --shares."
        )
    # Whether the last price is of before the split or after shows in how far it is from the entry.
    move = math.log(position.price / float(position.average_price))
    priced_since = abs(move + math.log(ratio)) < abs(move)
    eve = PriorClose(position.quantity, position.price, priced_since)
    book_adjustment(
        book,
        symbol,
        adjust_position(book.mark.day, symbol, position, ExDate(ratio), eve, cause="settle"),
    )


def _add_shares(
    book: Book, symbol: str, total: Decimal, days: Days, stop_loss_pct: Decimal | None
) -> None:
    """Raise the holding to `total` at no cost. Its entry price and stop follow the last close."""
    assert book.mark
    day = book.mark.day
    extra = total - book.shares(symbol)
    close = days.bar(symbol, day)[0]
    if math.isnan(close):
        raise InputError(
            f"The journal has no price of {symbol} for {day}. Mend its bars, and run first."
        )
    price = to_price(close)
    old = book.positions.get(symbol)
    stop = scale_price(price, 1 - float(stop_loss_pct) / 100) if stop_loss_pct else None
    position = Position(
        quantity=total,
        average_price=price,
        stop=stop,
        opened=old.opened if old else None,
        decision=old.decision if old else None,
        net_cash=old.net_cash if old else ZERO,
        price=close,
        priced_on=day,
    )
    book.hold(symbol, position)
    book.events.append(Event(day, "settlement", symbol, extra, ZERO, cause="settle"))


def _write_off_missing(book: Book, symbol: str, missing: Decimal, price: Decimal | None) -> None:
    """Remove the shares that the account lacks, at the user's price. Raise if none was given."""
    assert book.mark
    if price is None:
        last = to_price(book.positions[symbol].price)
        raise InputError(
            f"{missing:f} of the book's {book.shares(symbol):f} shares are gone. Say what each "
            f"fetched with --price (the last close was {last}), or use --split."
        )
    book.write_off(book.mark.day, symbol, missing, price, "settlement")

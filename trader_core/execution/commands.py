"""What the user's commands do to a book, whose journal may be days behind the market.

Each acts at its `moment`, which is a Unix time.
"""

from collections.abc import Iterator
from datetime import date, datetime

from trader_core.api.errors import InputError, suggest
from trader_core.books.book import Book
from trader_core.books.sizing import Proposal, sell_for_the_user
from trader_core.journal.journal import Journal
from trader_core.market.timetable import Timetable


def orders_under_way(book: Book, timetable: Timetable, moment: float) -> set[str]:
    """Return the symbols whose pending order may have filled by that Unix time.

    Their market has opened since the order was made, though no run has booked that open yet.
    """
    return {
        symbol
        for orders in (book.buys, book.sells)
        for symbol, order in orders.items()
        if timetable.first_open_after(symbol, timetable.moment(order.day, order.decided)) <= moment
    }


def cancel_buys_at(book: Book, timetable: Timetable, moment: float) -> list[str]:
    """Cancel the buys whose market has not opened since they were made. Return their symbols.

    The others can still be filled at an open before that moment, and at none after it.
    """
    under_way = [book.buys[s] for s in orders_under_way(book, timetable, moment) if s in book.buys]
    for order in under_way:
        order.expires = min(order.expires or moment, moment)
    return book.cancel_buys(except_for=[order.decision for order in under_way])


def order_sales(
    journal: Journal,
    book: Book,
    symbol: str | None,
    ids: Iterator[int],
    timetable: Timetable,
    moment: float,
    decided: float | None = None,
) -> list[Proposal]:
    """Order the live book's holding sold at its first open after `moment`; with None, all.

    Return a proposal for each new order, numbered from `ids`. A symbol is refused unless it is held
    or its simulated buy may have filled. The orders record the Unix time `decided`, by default
    `moment`.
    """
    assert book.mark
    day = book.mark.day
    under_way: set[str] = set()
    if journal.header.broker != "sim":
        day = max(day, last_opened(timetable, moment))
    else:
        under_way = orders_under_way(book, timetable, moment)
    sellable = {*book.positions, *under_way}
    if symbol and symbol not in sellable:
        hint = suggest(symbol, book.positions)
        if symbol in book.buys:
            hint = "Its buy is pending: `trader halt` cancels that, and `trader run` books a fill."
        raise InputError(f"{journal.header.live} does not hold {symbol}. {hint}")
    return sell_for_the_user(
        book,
        [symbol] if symbol else sorted(sellable),
        ids,
        day=day,
        decided=decided or moment,
        given=datetime.fromtimestamp(moment, timetable.clock.zone).date(),
        sent=journal.broker.sent_decisions(),
        under_way=under_way,
    )


def last_opened(timetable: Timetable, moment: float) -> date:
    """Return the last session of the main calendar to have opened by that moment."""
    return timetable.clock.last_opened(datetime.fromtimestamp(moment, timetable.clock.zone))


def backdate_commands(book: Book, timetable: Timetable, present: float) -> None:
    """Move the sales, deposits and withdrawals dated after `present` to the book's last close.

    `present` is a Unix time. In a rehearsal it is on the day that is rehearsed, so all are moved.
    """
    assert book.mark
    for sale in (*book.sells.values(), *book.queued_sells.values()):
        if sale.decided and sale.decided > present:
            sale.decided = None
    today = last_opened(timetable, present) if book.transfers else date.max
    book.transfers = [
        move._replace(day=book.mark.day) if move.day > today else move for move in book.transfers
    ]

"""`trader settle`: accepting the broker's share count where a run could not explain it."""

from decimal import Decimal
from pathlib import Path

from trader_core.api.errors import InputError, suggest
from trader_core.api.secrets import describe
from trader_core.books.book import ZERO, Event
from trader_core.books.session import ExDate, to_price
from trader_core.journal.books import Recorder, config_of, load_books
from trader_core.journal.store import locked, require_journal, writing
from trader_core.running.broker.ledger import account_state, open_tickets
from trader_core.running.opening import check_account
from trader_core.running.problems import Problems
from trader_core.setup.assembly import Setup


def settle(
    setup: Setup, path: Path, symbol: str, price: Decimal | None, split: float | None
) -> str:
    """Missing shares leave the book at `price`, and extra ones are the user's. Says what it did."""
    broker = setup.broker()
    if broker is None:
        raise InputError(
            "The sim broker never differs from its books, so there is nothing to settle."
        )
    require_journal(path)
    with locked(path), writing(path) as journal:
        name, state = journal.get("live"), account_state(journal)
        book = load_books(journal).get(name)
        if not state or not book or not book.mark or symbol not in book.frozen:
            raise InputError(
                f"{symbol} is not frozen. {suggest(symbol, book.frozen if book else ())}"
            )
        problems = Problems()
        if not check_account(setup, journal, broker, problems):
            raise InputError(problems.listed()[0].message)
        try:
            found = broker.positions().get(symbol, ZERO)
            for ticket in open_tickets(journal):
                status = (
                    broker.find(ticket.parent or ticket.client_id)
                    if ticket.symbol == symbol
                    else None
                )
                if (
                    status := status.leg if status and ticket.parent else status
                ) and status.filled != ticket.filled:
                    raise InputError(
                        f"An order for {symbol} has filled since. Run `trader run` first."
                    )
        except Exception as error:
            raise InputError(describe(error)) from None

        day, position = book.mark.day, book.positions.get(symbol)
        if position and split:
            last_price = position.price
            book.cross_ex_date(day, symbol, ExDate(split))
            position.price = last_price
        own = position.quantity if position else ZERO
        if position and (missing := own - max(found, ZERO)) > 0:
            if price is None:
                raise InputError(
                    f"{missing:f} of the book's {own:f} shares are gone. "
                    "Say what each fetched with "
                    f"--price (the last close was {to_price(position.price)}), or use --split."
                )
            book.sold(day, symbol, None, missing, price, ZERO, None)
            book.events[-1] = Event(day, "settlement", symbol, -missing, missing * price, price)
            if symbol in book.sells and symbol not in book.positions:
                book.cancel(day, symbol)
            own -= missing
        state.others[symbol] = found - own
        del book.frozen[symbol]
        Recorder(journal, name, book, config_of(journal, name)).write()
        journal.set("account", state)
        journal.commit()
    return (
        f"{name} holds {own:f} {symbol}; {found - own:f} more in the account are not its own. "
        "The next run corrects the stop."
    )

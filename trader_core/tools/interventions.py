"""The commands by which a user steps in: `halt`, `resume`, `sell`, `deposit` and `withdraw`."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from itertools import count
from pathlib import Path

from trader_core.analysis.segments import forecasts_in
from trader_core.api.broker import Broker
from trader_core.api.errors import InputError, suggest
from trader_core.api.secrets import describe
from trader_core.books.book import CENT, ZERO, Book, Transfer
from trader_core.common.problems import Notice
from trader_core.execution.commands import cancel_buys_at, last_opened, order_sales
from trader_core.execution.revaluation import book_transfers
from trader_core.journal.file import JournalLocked, changing, locked, reading, writing
from trader_core.journal.journal import Journal
from trader_core.market.timetable import Timetable
from trader_core.report import amounts


@dataclass(slots=True)
class HaltResult:
    """What a halt has done to the live book's pending buys."""

    cancelled: list[str] = field(default_factory=list)
    filled: list[str] = field(default_factory=list)
    """Simulated buys whose open has passed."""
    failures: list[str] = field(default_factory=list)
    """A message for each buy at the broker that could not be cancelled whole."""


def halt(
    path: Path,
    now: datetime,
    broker: Callable[[], Broker | None],
    *,
    may_create: bool,
    selling_all: bool = False,
) -> HaltResult:
    """Bar the live book from buying, and cancel its pending buys.

    The halt is recorded first, so that it holds whatever becomes of those buys. `may_create` allows
    a journal that does not exist yet. With `selling_all`, each run also sells all that the book
    holds.
    """
    _refuse_a_backtest(path, may_create)
    with writing(path) as journal:
        journal.halt(now, selling_all=selling_all)
        journal.commit()
        result = HaltResult()
        live = journal.header.live
        simulated = journal.header.broker == "sim"
        if not simulated:
            _cancel_at_broker(journal, broker, result)
        if live:
            with suppress(JournalLocked), locked(path):  # Or else the next run cancels them.
                book = journal.books.load()[live]
                if simulated:
                    result.cancelled += cancel_buys_at(book, *moment_of(journal, book, now))
                    result.filled = list(book.buys)
                else:
                    _note_cancels(journal, result.cancelled)
                    sent = {order.decision for order in journal.broker.open_orders()}
                    result.cancelled += book.cancel_buys(except_for=sent)
                journal.books.save(live, book)
                journal.commit()
        if result.cancelled and (span := journal.days.span()):
            text = (
                f"A halt after {span[1]} cancelled {live}'s buys of {', '.join(result.cancelled)}."
            )
            journal.notices.add([Notice(span[1], "cancelled", text, book=live)])
            journal.commit()
    return result


def resume(path: Path) -> None:
    """Lift the halt, so that the live book may make entries again."""
    _refuse_a_backtest(path, may_create=False)
    with writing(path) as journal:
        journal.halt(None)
        journal.commit()


def _refuse_a_backtest(path: Path, may_create: bool) -> None:
    """Raise if the journal holds a backtest, or if it is missing and not `may_create`."""
    with reading(path, missing_ok=may_create) as journal:
        if journal.header.kind == "backtest":
            raise InputError(f"{path} holds a backtest, which cannot be halted or resumed.")


def _note_cancels(journal: Journal, symbols: Collection[str]) -> None:
    """Record that the broker has been asked to cancel its buys of these symbols."""
    buys = [o for o in journal.broker.open_orders() if o.kind == "buy" and o.symbol in symbols]
    for order in buys:
        order.cancelling = True
    if account := journal.broker.account():
        journal.broker.save(account, buys)


def _cancel_at_broker(
    journal: Journal, connect: Callable[[], Broker | None], result: HaltResult
) -> None:
    """Ask the broker to cancel each open buy, and add what came of that to `result`.

    The next run books them. A buy that has filled in part has no stop until then.
    """
    for order in journal.broker.open_orders():
        if order.kind != "buy":
            continue
        try:
            if (broker := connect()) is None:
                raise InputError("the config names no broker")
            status = order.status(broker.find)
            if not status or status.final:
                continue
            broker.cancel(status.id)
            with suppress(Exception):  # It may have filled further meanwhile.
                status = order.status(broker.find) or status
            if status.filled:
                result.failures.append(
                    f"The buy of {order.symbol} had filled {status.filled:f} of "
                    f"{status.quantity:f} shares, and only the rest is cancelled. They may have no "
                    "stop until the next run, so run `trader run` now."
                )
            else:
                result.cancelled.append(order.symbol)
        except Exception as error:
            result.failures.append(
                f"The buy of {order.symbol} could not be cancelled ({describe(error)}). "
                f"Cancel it at {journal.header.broker}, or halt again."
            )


def sell(path: Path, symbol: str | None, now: datetime) -> None:
    """Queue the sale of one holding or, with None, of all, for the first open after `now`."""
    with changing(path) as journal:
        header = journal.header
        book = journal.books.load().get(header.live or "")
        if not (header.live and book and book.mark):
            raise InputError(f"{path} has no live book, so there is nothing to sell.")
        timetable, moment = moment_of(journal, book, now)
        ids = count(journal.decisions.last_id() + 1)
        # Should a rehearsal end here, the next run must not sell in the past.
        sales = order_sales(journal, book, symbol, ids, timetable, moment, decided=now.timestamp())
        journal.decisions.add(header.live, sales, now.timestamp())
        journal.books.save(header.live, book)
        journal.commit()


def transfer(path: Path, amount: Decimal, named: Sequence[str], now: datetime) -> list[str]:
    """Move cash into the named books, or all that are running. Below zero, it is taken out.

    It moves at the close of the last session to have opened, so no earlier order can spend it.
    Return sentences on what was done.
    """
    if not amount or amount != amount.quantize(CENT):
        raise InputError("Name an amount above zero, in whole cents.")
    with changing(path) as journal:
        books = chosen_books(journal, named)
        header = journal.header
        done = []
        free = {name: _free_cash(journal, name, book) for name, book in books.items()}
        short = [name for name, book in books.items() if _is_short(book, free[name], amount)]
        for name in short:
            spare = amounts.amount(max(free[name], ZERO), journal.header.unit)
            lack = f"{name} can spare {spare} in cash, and cannot be left with no equity"
            if named or name == header.live or len(short) == len(books):
                raise InputError(f"{lack}. Withdraw less, or wait until it has sold.")
            done.append(f"{lack}, so it stays as it is. Its returns still compare.")
        for name, book in books.items():
            if name not in short:
                done.append(_move(journal, name, book, amount, now))
        journal.commit()
    if header.live in books and header.broker != "sim":
        done.append(f"No money has moved at {header.broker}. Do that there.")
    return done


def _move(journal: Journal, name: str, book: Book, amount: Decimal, now: datetime) -> str:
    """Queue one book's deposit or withdrawal, and return a line that says so.

    The cash moves at once if the book has reached the last session to have opened.
    """
    assert book.mark
    day = max(book.mark.day, last_opened(*moment_of(journal, book, now)))
    book.transfers.append(Transfer(day, amount))
    book_transfers(journal, name, book)
    journal.books.save(name, book)
    moved, cash = (amounts.amount(one, journal.header.unit) for one in (abs(amount), book.cash))
    if day > book.mark.day:
        verb = "gets" if amount > 0 else "gives up"
        return f"{name} {verb} {moved} at the close of {day}, once a run has reached it."
    return f"{name} now has {cash} in cash."


def _is_short(book: Book, free: Decimal, amount: Decimal) -> bool:
    """Tell whether this is a withdrawal of more than the `free` cash, or of all the equity."""
    assert book.mark
    return amount < 0 and (free + amount < 0 or book.mark.equity + amount <= book.withdrawing)


def _free_cash(journal: Journal, name: str, book: Book) -> Decimal:
    """Return the cash after waiting transfers, less pending buys and unpaid dividends."""
    account = journal.broker.account() if name == journal.header.live else None
    unpaid = account.unpaid_total() if account else ZERO
    return book.cash + sum(move.amount for move in book.transfers) - book.committed - unpaid


def moment_of(journal: Journal, book: Book, now: datetime) -> tuple[Timetable, float]:
    """Return the markets' hours, and the Unix time at which a user's command acts.

    That is `now` or, in a rehearsal, the book's last close.
    """
    assert book.mark
    day = book.mark.day
    if journal.header.rehearsal:
        timetable = journal.timetable(day)
        return timetable, timetable.moment(day)
    return journal.timetable(max(day, now.date())), now.timestamp()


def chosen_books(journal: Journal, named: Sequence[str]) -> dict[str, Book]:
    """Return the named books or, with none named, those that took part in the last run.

    A forecast has neither cash nor shares, so it is refused if named, and otherwise left out.
    """
    books, span = journal.books.load(), journal.days.span()
    if not books or not span:
        raise InputError(f"{journal.path} has no books yet. The first `trader run` opens them.")
    # One that had another strategy before may still hold what that bought.
    forecasts = [name for name in forecasts_in(journal) if not books[name].positions]
    for name in named:
        if name in forecasts:
            raise InputError(f"{name} is a forecast, which holds nothing. Name a book that trades.")
        if name not in books:
            raise InputError(f"{journal.path} has no book {name!r}. {suggest(name, books)}")
    live = journal.header.live
    configured = journal.header.books or books
    running = [
        name
        for name, book in books.items()
        if name == live or (name in configured and book.mark and book.mark.day >= span[1])
    ]
    chosen = {name: books[name] for name in named or running if name not in forecasts}
    if forecasts and not chosen:
        raise InputError(f"Only forecasts run in {journal.path}, and they hold nothing.")
    return chosen

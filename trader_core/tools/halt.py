"""`trader halt` and `trader resume`. They wait for no lock, so that they work during a run."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from trader_core.api.broker import Broker
from trader_core.api.errors import InputError
from trader_core.api.secrets import describe
from trader_core.common.problems import Notice
from trader_core.execution.commands import cancel_buys_at
from trader_core.journal.file import Busy, locked, reading, writing
from trader_core.journal.journal import Journal
from trader_core.tools.books import moment_of


@dataclass(slots=True)
class Halt:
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
) -> Halt:
    """Stop the live book's entries, and cancel its pending buys.

    The halt is recorded first, so that it holds whatever becomes of those buys.
    """
    _refuse_a_backtest(path, may_create)
    with writing(path) as journal:
        journal.halt(now, selling_all=selling_all)
        journal.commit()
        result = Halt()
        live = journal.header.live
        simulated = journal.header.broker == "sim"
        if not simulated:
            _cancel_at_broker(journal, broker, result)
        if live:
            with suppress(Busy), locked(path):  # Or else the next run cancels them.
                book = journal.books.load()[live]
                if simulated:
                    result.cancelled += cancel_buys_at(book, *moment_of(journal, book, now))
                    result.filled = list(book.buys)
                else:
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
    with reading(path, missing_ok=may_create) as journal:
        if journal.header.kind == "backtest":
            raise InputError(f"{path} holds a backtest, which cannot be halted or resumed.")


def _cancel_at_broker(journal: Journal, connect: Callable[[], Broker | None], result: Halt) -> None:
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

"""Finds damage in a journal. Each check raises `Damaged`."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal

from trader_core.journal.books import STATE_TABLES, Books
from trader_core.journal.broker import BrokerRecords
from trader_core.journal.database import Database, checksum
from trader_core.journal.days import Days
from trader_core.journal.decisions import OF_A_KNOWN_SYMBOL
from trader_core.journal.events import IS_FILL
from trader_core.journal.runs import read_problems

SIGNS_OF_DAMAGE = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""The errors that decoding a damaged row can raise."""

_STATE = ("meta", "books", *STATE_TABLES, "segments", "broker_orders")
_HISTORY = (
    "days",
    "opens",
    "histories",
    "marks",
    "outlooks",
    "notices",
    "rates",
    "handovers",
    "late_events",
    "tries",
    "memory_tests",
)
_SETUP_KEYS = {"live", "strategy", "settings", "limits", "costs", "model", "stamps"}
_SHARE_TOLERANCE = Decimal("1e-6")
_CASH_TOLERANCE = Decimal("0.005")


def _is_an_amount(text: str) -> bool:
    """Tell whether the text is a finite decimal, written as the journal writes one."""
    amount = Decimal(text)
    return amount.is_finite() and str(amount) == text


def _is_a_day(text: str) -> bool:
    return date.fromisoformat(text).isoformat() == text


def _is_a_time(text: str) -> bool:
    return datetime.fromisoformat(text).astimezone(UTC).isoformat() == text


def _is_a_list_of_problems(text: str) -> bool:
    return read_problems(text) is not None


_ENCODED: Mapping[str, Mapping[str, Callable[[str], bool]]] = {
    "calls": {"day": _is_a_day, "cost": _is_an_amount},
    "code": {"day": _is_a_day},
    "decisions": {"quantity": _is_an_amount, "stop": _is_an_amount},
    "events": dict.fromkeys(
        ("shares", "cash", "price", "fee", "market_price", "gain", "stop", "transfer", "rate"),
        _is_an_amount,
    ),
    "guard_changes": {},
    "runs": {"day": _is_a_day, "finished": _is_a_time, "problems": _is_a_list_of_problems},
}
"""The tables whose rows have no checksum, with a test for each text that has to be decoded."""


def size_of(db: Database) -> int:
    """Return the size of a database in bytes."""
    return int(db.value("PRAGMA page_count") * db.value("PRAGMA page_size"))


def check_pages(db: Database) -> None:
    """Run SQLite's own check of the file's structure, which works for every format."""
    if db.value("PRAGMA integrity_check(1)") != "ok":
        raise db.damaged("its tables and indexes do not fit together")


def check_checksums(db: Database) -> None:
    """Check every row that has a checksum, in a journal of any format."""
    tables = db.rows("SELECT name FROM sqlite_master WHERE type = 'table'")
    _check_row_checksums(db, tuple(name for (name,) in tables if "checksum" in db.columns(name)))


def check_state(db: Database) -> None:
    """Check the rows from which the next run trades. This does not grow with the history."""
    _check_row_checksums(db, _STATE)


def check_whole(db: Database) -> None:
    """Check the file's structure, every checksum, and that the records agree."""
    check_pages(db)
    _check_row_checksums(db, _STATE + _HISTORY)
    if db.value(
        f"SELECT count(*) FROM events WHERE date(day) IS NOT day"
        f" OR fee NOTNULL AND NOT {IS_FILL}"
        f" OR ordinal != julianday(day) - julianday('0001-01-01') + 1 OR {IS_FILL}"
        " AND abs(cash + shares * price * coalesce(rate, 1) + fee)"
        " > 1e-9 * abs(cash) + 1e-6 + 0.005 * (rate NOTNULL)"
    ):
        raise db.damaged("an event has a wrong date or kind, or a price that does not fit its cash")
    if db.value(
        "SELECT count(*) FROM decisions WHERE action NOT IN ('buy', 'sell', 'hold')"
        " OR book NOT IN (SELECT name FROM books) OR date(day) IS NOT day"
        " OR NOT json_valid(coalesce(readings, '0'))"
    ):
        raise db.damaged("a decision has been altered")
    _check_rows_without_checksums(db)
    _check_books_against_events(db)


def read_everything(db: Database) -> None:
    """Decode the rows that a migration gives their first checksum.

    On damage it raises one of `SIGNS_OF_DAMAGE`.
    """
    books, days = Books(db), Days(db)
    for name in books.load():
        for mark in books.marks(name):
            date.fromisoformat(mark.day)
            for amount in (mark.equity, mark.cash, mark.transfer, str(mark.stale)):
                Decimal(amount)
        for day, setup in books.setups(name):
            date.fromisoformat(day)
            if not setup.keys() >= _SETUP_KEYS:
                raise ValueError(day)
    for day in days.all():
        prices = days.get(date.fromisoformat(day))
        if not prices or not len(prices.symbols) == len(prices.closes) == len(prices.growth):
            raise ValueError(day)
    BrokerRecords(db).account()
    BrokerRecords(db).open_orders()


def _check_row_checksums(db: Database, tables: tuple[str, ...]) -> None:
    for table in tables:
        if any(row.get("checksum") != checksum(row) for row in db.records(table)):
            raise db.damaged(f"a row of its table of {table} has been altered")


def _check_rows_without_checksums(db: Database) -> None:
    """Check the types, encodings, days and symbols of rows that have no checksum."""
    for table, encoded in _ENCODED.items():
        columns = db.rows("SELECT name, lower(type) FROM pragma_table_info(?)", table)
        wrong = " OR ".join(f"typeof(\"{name}\") NOT IN (?, 'null')" for name, _ in columns)
        if db.value(f"SELECT count(*) FROM {table} WHERE {wrong}", *(kind for _, kind in columns)):
            raise db.damaged(f"a row of its table of {table} has been altered")
        for column, is_sound in encoded.items():
            texts = db.each(f"SELECT DISTINCT {column} FROM {table} WHERE {column} NOTNULL")
            with suppress(*SIGNS_OF_DAMAGE):
                if all(is_sound(text) for (text,) in texts):
                    continue
            raise db.damaged(f"the column {column} in its table of {table} has been altered")
    named = db.rows(
        f"SELECT symbol FROM decisions WHERE {OF_A_KNOWN_SYMBOL} UNION SELECT symbol FROM events"
    )
    dated = "SELECT count(*) FROM decisions WHERE day NOT IN (SELECT day FROM days)"
    if db.value(dated) or not {symbol for (symbol,) in named} <= {None, *Days(db).symbols()}:
        raise db.damaged("a decision or an event is of a symbol or a day that it does not know")


def _check_books_against_events(db: Database) -> None:
    """Check that each book's cash and shares are the sums of its events."""
    cash: dict[str, Decimal] = defaultdict(Decimal)
    shares: dict[tuple[str, str], Decimal] = defaultdict(Decimal)
    try:
        for book, symbol, moved, paid in db.each("SELECT book, symbol, shares, cash FROM events"):
            cash[book] += Decimal(paid)
            shares[book, symbol] += Decimal(moved)
    except SIGNS_OF_DAMAGE:
        raise db.damaged("an event has been altered") from None
    for book, amount in db.rows("SELECT name, cash FROM books"):
        cash[book] -= Decimal(amount)
    for book, symbol, quantity in db.rows("SELECT book, symbol, quantity FROM positions"):
        shares[book, symbol] -= Decimal(quantity)
    cash_differs = any(abs(rest) > _CASH_TOLERANCE for rest in cash.values())
    shares_differ = any(abs(rest) > _SHARE_TOLERANCE for rest in shares.values())
    if cash_differs or shares_differ:
        raise db.damaged("a book is not the sum of its events")

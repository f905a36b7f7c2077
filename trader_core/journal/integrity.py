"""Finds damage in a journal. Each check raises `Damaged`."""

from collections import defaultdict
from datetime import date
from decimal import Decimal
from operator import itemgetter

from trader_core.journal.books import STATE_TABLES, Books
from trader_core.journal.broker import BrokerRecords
from trader_core.journal.database import Database, checksum
from trader_core.journal.days import Days
from trader_core.journal.decisions import OF_A_KNOWN_SYMBOL
from trader_core.journal.events import IS_FILL
from trader_core.journal.runs import Runs

SIGNS_OF_DAMAGE = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""The errors that decoding a damaged row can raise."""

_STATE = ("meta", "books", *STATE_TABLES, "segments", "broker_orders")
_HISTORY = (
    *("days", "opens", "histories", "marks", "outlooks", "notices", "rates"),
    *("handovers", "late_events"),
)
_SHARE_DUST, _CASH_DUST = Decimal("1e-6"), Decimal("0.005")


def size_of(db: Database) -> int:
    return int(db.value("PRAGMA page_count") * db.value("PRAGMA page_size"))


def check_pages(db: Database) -> None:
    """Check what SQLite itself can, which holds for every format."""
    if db.value("PRAGMA integrity_check(1)") != "ok":
        raise db.damaged("its tables and indexes do not fit together")


def check_state(db: Database) -> None:
    """Check the rows from which the next run trades. This does not grow with the history."""
    _check_rows(db, _STATE)


def check_whole(db: Database) -> None:
    check_pages(db)
    _check_rows(db, _STATE + _HISTORY)
    if db.value(
        f"SELECT count(*) FROM events WHERE date(day) IS NOT day"
        f" OR ordinal != julianday(day) - julianday('0001-01-01') + 1 OR {IS_FILL}"
        " AND abs(cash + shares * price * coalesce(rate, 1) + fee)"
        " > 1e-9 * abs(cash) + 1e-6 + 0.005 * (rate NOTNULL)"
    ):
        raise db.damaged("an event has a wrong date, or a price that does not fit its cash")
    if db.value(
        "SELECT count(*) FROM decisions WHERE action NOT IN ('buy', 'sell', 'hold')"
        " OR book NOT IN (SELECT name FROM books) OR date(day) IS NOT day"
        " OR NOT json_valid(coalesce(readings, '0'))"
    ):
        raise db.damaged("a decision has been altered")
    _check_unsummed_rows(db)
    _check_sums(db)


def read_everything(db: Database) -> None:
    """Decode the rows that a migration gives their first checksum. Damage raises any error."""
    books, days = Books(db), Days(db)
    for name in books.load():
        for mark in books.marks(name):
            date.fromisoformat(mark.day)
            list(map(Decimal, (mark.equity, mark.cash, mark.transfer, str(mark.stale))))
        for day, setup in books.setups(name):
            date.fromisoformat(day)
            itemgetter("live", "strategy", "settings", "limits", "costs", "model", "stamps")(setup)
    for day in days.all():
        prices = days.get(date.fromisoformat(day))
        if not prices or not len(prices.symbols) == len(prices.closes) == len(prices.growth):
            raise ValueError(day)
    BrokerRecords(db).account()
    BrokerRecords(db).open_orders()


def _check_rows(db: Database, tables: tuple[str, ...]) -> None:
    for table in tables:
        if any(row.get("checksum") != checksum(row) for row in db.records(table)):
            raise db.damaged(f"a row of its table of {table} has been altered")


def _check_unsummed_rows(db: Database) -> None:
    """Check what can be checked in the tables whose rows have no checksum."""
    for table in ("decisions", "guard_changes", "events", "calls", "runs", "code"):
        columns = db.rows("SELECT name, lower(type) FROM pragma_table_info(?)", table)
        wrong = " OR ".join(f"typeof(\"{name}\") NOT IN (?, 'null')" for name, _ in columns)
        if db.value(f"SELECT count(*) FROM {table} WHERE {wrong}", *(kind for _, kind in columns)):
            raise db.damaged(f"a row of its table of {table} has been altered")
    named = db.rows(
        f"SELECT symbol FROM decisions WHERE {OF_A_KNOWN_SYMBOL} UNION SELECT symbol FROM events"
    )
    dated = "SELECT count(*) FROM decisions WHERE day NOT IN (SELECT day FROM days)"
    if db.value(dated) or not {symbol for (symbol,) in named} <= {None, *Days(db).symbols()}:
        raise db.damaged("a decision or an event is of a symbol or a day that it does not know")
    try:
        Runs(db).last()
        for (cost,) in db.each("SELECT cost FROM calls WHERE cost IS NOT NULL"):
            Decimal(cost)
        for amounts in db.each("SELECT price, fee, market_price, gain FROM events"):
            list(map(Decimal, filter(None, amounts)))
    except SIGNS_OF_DAMAGE:
        raise db.damaged("a run, a cost or a price has been altered") from None


def _check_sums(db: Database) -> None:
    """A book's cash and shares are the sums of its events."""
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
    if any(abs(rest) > _CASH_DUST for rest in cash.values()) or any(
        abs(rest) > _SHARE_DUST for rest in shares.values()
    ):
        raise db.damaged("a book is not the sum of its events")

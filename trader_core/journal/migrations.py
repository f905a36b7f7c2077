"""The steps from each journal format to the next. A released step never changes.

Each step spells out the formats that it knows, and uses no class that a later release may alter.
"""

import json
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal

from trader_core.common.json_text import digest
from trader_core.journal.database import Damaged, Database, checksum

_TABLES_OF_FORMAT_2 = """
ALTER TABLE meta ADD checksum INTEGER;
ALTER TABLE days ADD checksum INTEGER;
ALTER TABLE segments ADD checksum INTEGER;
ALTER TABLE marks ADD checksum INTEGER;
ALTER TABLE decisions ADD outlook REAL;
ALTER TABLE decisions ADD weight_pct REAL;
ALTER TABLE decisions ADD guard TEXT;
ALTER TABLE events ADD stop TEXT;
ALTER TABLE events ADD transfer TEXT;
ALTER TABLE events ADD cause TEXT;
ALTER TABLE events ADD rate TEXT;
ALTER TABLE events ADD ordinal INTEGER;
ALTER TABLE calls ADD schema INTEGER REFERENCES texts;
ALTER TABLE calls ADD reused INTEGER NOT NULL DEFAULT 0;
ALTER TABLE calls ADD missing TEXT;
DROP INDEX decisions_by_day;
CREATE INDEX decisions_by_day ON decisions (day, book);
DROP TABLE books;
DROP TABLE tickets;
CREATE TABLE books (
    name TEXT PRIMARY KEY, config TEXT NOT NULL, cash TEXT NOT NULL, week INTEGER NOT NULL,
    week_trades INTEGER NOT NULL, exits TEXT NOT NULL, allocated TEXT, checksum INTEGER);
CREATE TABLE positions (
    book TEXT NOT NULL, symbol TEXT NOT NULL, quantity TEXT NOT NULL, average_price TEXT NOT NULL,
    stop TEXT, opened TEXT, decision INTEGER REFERENCES decisions, net_cash TEXT NOT NULL,
    price REAL NOT NULL, priced_on TEXT NOT NULL, checksum INTEGER);
CREATE TABLE orders (
    book TEXT NOT NULL, symbol TEXT NOT NULL, side TEXT NOT NULL,
    decision INTEGER NOT NULL REFERENCES decisions, day TEXT NOT NULL, quantity TEXT NOT NULL,
    close REAL NOT NULL, stop TEXT, crossed TEXT, weighted INTEGER, checksum INTEGER);
CREATE TABLE opens (day TEXT PRIMARY KEY, opens BLOB NOT NULL, checksum INTEGER);
CREATE TABLE freezes (
    book TEXT NOT NULL, symbol TEXT NOT NULL, reason TEXT NOT NULL, checksum INTEGER);
CREATE TABLE targets (
    book TEXT NOT NULL, symbol TEXT NOT NULL, action TEXT NOT NULL, weight_pct REAL NOT NULL,
    decision INTEGER NOT NULL REFERENCES decisions, stop REAL, shares TEXT, checksum INTEGER);
CREATE TABLE rates (
    currency TEXT NOT NULL, day TEXT NOT NULL, rate TEXT NOT NULL, checksum INTEGER,
    PRIMARY KEY (currency, day)) WITHOUT ROWID;
CREATE TABLE code (
    book TEXT NOT NULL, day TEXT NOT NULL, version TEXT NOT NULL, fingerprint TEXT NOT NULL);
CREATE TABLE outlooks (
    book TEXT NOT NULL, day TEXT NOT NULL, symbols BLOB NOT NULL REFERENCES texts (digest),
    outlooks BLOB NOT NULL, checksum INTEGER, PRIMARY KEY (book, day));
CREATE TABLE guard_changes (
    decision INTEGER NOT NULL REFERENCES decisions, guard TEXT NOT NULL, change TEXT NOT NULL,
    reason TEXT NOT NULL, value REAL);
CREATE INDEX guard_changes_by_decision ON guard_changes (decision);
CREATE TABLE histories (
    symbol TEXT NOT NULL, day TEXT NOT NULL, closes BLOB NOT NULL, growth BLOB NOT NULL,
    checksum INTEGER, PRIMARY KEY (symbol, day));
CREATE TABLE notices (
    day TEXT NOT NULL, kind TEXT NOT NULL, symbol TEXT NOT NULL, book TEXT NOT NULL,
    text TEXT NOT NULL, checksum INTEGER, PRIMARY KEY (day, kind, symbol, book)) WITHOUT ROWID;
CREATE TABLE broker_orders (
    client_id TEXT PRIMARY KEY, kind TEXT NOT NULL, symbol TEXT NOT NULL, day TEXT NOT NULL,
    quantity TEXT NOT NULL, stop TEXT, decision INTEGER REFERENCES decisions, parent TEXT,
    order_id TEXT, open INTEGER NOT NULL, filled TEXT NOT NULL, notional TEXT NOT NULL,
    fees TEXT NOT NULL, expires TEXT, cancelling INTEGER, replaces TEXT, was_a_leg INTEGER,
    checksum INTEGER);
"""

# Format 1 stored no schema, since every call was made with this one.
_REPLY_SCHEMA_OF_FORMAT_1 = """{"type": "object", "properties": {
    "action": {"type": "string", "enum": ["buy", "sell", "hold"]},
    "confidence": {"type": "number", "description": "From 0 to 1."},
    "reason": {"type": "string"},
    "size_pct": {"anyOf": [{"type": "number"}, {"type": "null"}],
        "description": "Above 0 and at most 100, or null for all of it."}},
    "required": ["action", "confidence", "reason", "size_pct"], "additionalProperties": false}"""


def _to_format_2(db: Database) -> None:
    """Turn books and broker orders from JSON into rows, and add checksums and the new columns."""
    books = db.rows("SELECT name, config, state FROM books ORDER BY rowid")
    broker_orders = db.rows("SELECT ticket FROM tickets ORDER BY rowid")
    db.execute_all(_TABLES_OF_FORMAT_2)

    for name, config, text in books:
        state = json.loads(text)
        head = {key: state[key] for key in ("cash", "week", "week_trades")}
        db.put(
            "books", [{"name": name, "config": config, **head, "exits": json.dumps(state["exits"])}]
        )
        for table, part, columns in (
            ("positions", "positions", lambda position: position),
            ("orders", "sells", lambda order: {"side": "sell", **order}),
            ("orders", "buys", lambda order: {"side": "buy", **order}),
            ("freezes", "frozen", lambda reason: {"reason": reason}),
        ):
            rows = [{"book": name, "symbol": s, **columns(v)} for s, v in state[part].items()]
            db.put(table, rows)
    db.put("broker_orders", [json.loads(order) for (order,) in broker_orders])

    db.execute("UPDATE calls SET schema = ?", db.keep(json.loads(_REPLY_SCHEMA_OF_FORMAT_1)))
    db.execute("DELETE FROM meta WHERE key IN ('identity', 'checksum')")
    if db.setting("kind") == "backtest":
        ending = db.value("SELECT problems FROM runs ORDER BY id DESC LIMIT 1")
        stopped = ending is None or any(p["code"] == "max_cost" for p in json.loads(ending))
        db.put_settings(unfinished=stopped)

    for table, key in (
        ("meta", ["key"]),
        ("days", ["day"]),
        ("segments", ["book", "day"]),
        ("marks", ["book", "day"]),
    ):
        sums = [(checksum(row), *map(row.get, key)) for row in db.records(table)]
        for values in sums:
            db.execute(
                f"UPDATE {table} SET checksum = ? WHERE {' = ? AND '.join(key)} = ?", *values
            )


_TABLES_OF_FORMAT_3 = """
ALTER TABLE texts ADD sample INTEGER REFERENCES texts;
ALTER TABLE books ADD deposited TEXT;
ALTER TABLE orders ADD decided REAL;
ALTER TABLE orders ADD expires REAL;
ALTER TABLE decisions ADD decided REAL;
CREATE TABLE raised_stops (
    book TEXT NOT NULL, symbol TEXT NOT NULL, day TEXT NOT NULL, decided REAL,
    earlier REAL NOT NULL, checksum INTEGER);
CREATE TABLE write_offs (
    book TEXT NOT NULL, symbol TEXT NOT NULL, day TEXT NOT NULL, proceeds TEXT NOT NULL,
    quantity TEXT NOT NULL, average_price TEXT NOT NULL, stop TEXT, opened TEXT,
    decision INTEGER REFERENCES decisions, net_cash TEXT NOT NULL, price REAL NOT NULL,
    priced_on TEXT NOT NULL, checksum INTEGER);
CREATE TABLE transfers (
    book TEXT NOT NULL, day TEXT NOT NULL, amount TEXT NOT NULL, checksum INTEGER);
CREATE TABLE handovers (
    event INTEGER PRIMARY KEY REFERENCES events, follows INTEGER REFERENCES events,
    checksum INTEGER);
CREATE TABLE late_events (
    event INTEGER PRIMARY KEY REFERENCES events, ended_by INTEGER REFERENCES handovers, day TEXT,
    kind TEXT, cause TEXT, checksum INTEGER);
CREATE TABLE tries (
    book TEXT NOT NULL, day TEXT NOT NULL, among INTEGER NOT NULL, looks TEXT NOT NULL,
    checksum INTEGER, PRIMARY KEY (book, day)) WITHOUT ROWID;
CREATE TABLE memory_tests (
    book TEXT PRIMARY KEY, last TEXT NOT NULL, remembered_to TEXT, failure TEXT, trace REAL,
    checksum INTEGER) WITHOUT ROWID;
ALTER TABLE days ADD sectors INTEGER REFERENCES texts;
ALTER TABLE days ADD membership INTEGER REFERENCES texts;
ALTER TABLE histories ADD opens BLOB;
ALTER TABLE calls RENAME symbol TO subjects;
ALTER TABLE calls ADD state TEXT NOT NULL DEFAULT 'answered';
ALTER TABLE calls ADD cached_tokens INTEGER;
ALTER TABLE calls ADD cache_write_tokens INTEGER;
ALTER TABLE calls ADD batch TEXT;
ALTER TABLE calls ADD is_conversation INTEGER NOT NULL DEFAULT 0;
ALTER TABLE calls ADD parent INTEGER REFERENCES calls;
ALTER TABLE calls ADD tool_use TEXT;
ALTER TABLE calls ADD states TEXT;
CREATE INDEX calls_by_parent ON calls (parent) WHERE parent NOTNULL;
CREATE TABLE tool_results (
    id INTEGER PRIMARY KEY, parent INTEGER NOT NULL REFERENCES calls,
    result INTEGER NOT NULL REFERENCES texts);
CREATE INDEX tool_results_by_parent ON tool_results (parent);
UPDATE calls SET state = iif(fault IS NULL, 'submitted', 'failed') WHERE reply IS NULL;
-- Code is now hashed in another way. The rows stay, since they mark the edits that were seen.
UPDATE code SET fingerprint = '';
DROP INDEX calls_unanswered;
CREATE INDEX calls_unanswered ON calls (id) WHERE state = 'submitted';
"""


def _to_format_3(db: Database) -> None:
    """Add what format 3 records, as far as the older records show it."""
    db.execute_all(_TABLES_OF_FORMAT_3)
    _list_subjects(db)
    _add_schemas_to_setups(db)
    if db.setting("kind") == "run":
        _find_moments(db)
        _find_handovers(db)
        _find_write_offs(db)
        _find_deposits(db)


def _list_subjects(db: Database) -> None:
    """Replace the "*" of each call about a whole portfolio by the symbols of its prompt."""
    for call, text in db.rows("SELECT id, user_and_inputs FROM calls WHERE subjects = '*'"):
        symbols = []
        with suppress(Damaged, LookupError, TypeError):  # `verify` names such a call.
            symbols = sorted(db.kept(text)["inputs"]["symbols"])
        db.update("calls", call, subjects=" ".join(symbols))


def _add_schemas_to_setups(db: Database) -> None:
    """Add the hash of format 1's reply schema to each model book's setup that lacks one."""
    schema = digest(json.loads(_REPLY_SCHEMA_OF_FORMAT_1))
    for row in list(db.records("segments")):
        if row.pop("checksum") != checksum(row):
            continue  # A new checksum would hide the damage.
        setup = json.loads(row["setup"])
        if setup["model"] and "schema" not in setup:
            text = json.dumps(setup | {"schema": schema}, sort_keys=True)
            db.put("segments", [row | {"setup": text}], key="book, day")


def _find_moments(db: Database) -> None:
    """Give decisions the time at which their run ended, and find out if it is a rehearsal.

    Format 2 did not record `--as-of`. A run within a week of its day counts as one without.
    """
    runs = db.rows(
        "SELECT day, min(strftime('%s', finished)) + 0.0 FROM runs JOIN days USING (day)"
        " WHERE julianday(finished) - julianday(day) < 7 GROUP BY day"
    )
    db.put_settings(rehearsal=not runs)
    for day, finished in runs:
        db.execute("UPDATE decisions SET decided = ? WHERE day = ?", finished, day)
    foreign, times = db.setting("currencies") or {}, dict(runs)
    orders = list(db.records("orders", "ORDER BY rowid"))
    db.execute("DELETE FROM orders")
    for row in orders:
        del row["checksum"]
        if "." in row["symbol"] or row["symbol"] in foreign:  # Only their markets may have opened.
            row["decided"] = times.get(row["day"])
    db.put("orders", orders)


def _find_handovers(db: Database) -> None:
    """Record each handover of the account, with the event of the former holder that it follows.

    A handover is two moves of cash, out and then in, and each is followed by its shares.
    """
    moves = db.rows("SELECT id, book, day, symbol FROM events WHERE kind = 'handover' ORDER BY id")
    firsts = [move for move in moves if move[3] is None][::2]
    for first, book, day, _ in firsts:
        end = min((later for later, *_ in firsts if later > first), default=moves[-1][0] + 1)
        last = max(number for number, *_ in moves if number < end)
        sums: dict[str | None, Decimal] = defaultdict(Decimal)
        sql = "SELECT symbol, shares, cash FROM events WHERE book = ? AND id <= ?"
        for symbol, shares, cash in db.rows(sql, book, last):
            _add_up(sums, symbol, shares, cash)
        were_live = db.rows(
            "SELECT book FROM segments WHERE book != ? AND day <= ?"
            " AND json_extract(setup, '$.live') GROUP BY book ORDER BY max(day) DESC",
            *(book, day),
        )
        found = (_last_event_of_account(db, other, day, first, sums) for (other,) in were_live)
        db.put("handovers", [{"event": first, "follows": next(filter(None, found), None)}])


def _last_event_of_account(
    db: Database, book: str, day: str, handover: int, handed: dict[str | None, Decimal]
) -> int | None:
    """Return the id of the event that left `book` with just what was `handed` over, or None.

    `handed` has the shares by symbol, and the cash under None. `handover` is the id of the
    handover's first event. The book's last events before it may have been written after it.
    """
    sums: dict[str | None, Decimal] = defaultdict(Decimal)
    sql = "SELECT id, symbol, shares, cash FROM events WHERE book = ? AND day <= ? ORDER BY id"
    found = None
    for number, symbol, shares, cash in db.rows(sql, book, day):
        if found and number > handover:
            break
        _add_up(sums, symbol, shares, cash)
        found = number if sums == handed else None
    return found


def _add_up(sums: dict[str | None, Decimal], symbol: str | None, shares: str, cash: str) -> None:
    """Add an event to the shares by symbol and, under None, to the cash. No zero is kept."""
    for key, amount in ((symbol, shares), (None, cash)):
        sums[key] += Decimal(amount)
        if not sums[key]:
            del sums[key]


def _find_write_offs(db: Database) -> None:
    """Fill the table `write_offs` with the positions that were closed for lack of prices.

    Each goes to the books that go on from that event, and have not traded its symbol since.
    """
    for number, book, symbol, day, shares, cash, price, gain, stop in db.rows(
        "SELECT id, book, symbol, day, shares, cash, price, gain, stop FROM events"
        " WHERE kind = 'delisting'"
    ):
        buys = db.rows(
            "SELECT day, price, decision FROM events WHERE book = ? AND symbol = ? AND id < ?"
            " AND kind = 'buy' ORDER BY id DESC LIMIT 1",
            *(book, symbol, number),
        )
        opened, paid, decision = buys[0] if buys else (None, price, None)
        priced_on = _last_priced(db, symbol, day)
        row = {
            "symbol": symbol,
            "day": day,
            "proceeds": cash,
            "quantity": shares.removeprefix("-"),
            "average_price": paid,
            "stop": stop,
            "opened": opened,
            "decision": decision,
            "net_cash": str(Decimal(gain or 0) - Decimal(cash)),
            "price": float(price),
            "priced_on": priced_on,
        }
        if priced_on:
            heirs = _heirs(db, book, number, symbol)
            db.put("write_offs", [{"book": heir, **row} for heir in heirs])


def _heirs(db: Database, book: str, event: int, symbol: str) -> Iterator[str]:
    """Yield `book` and those that took the account from it, if `event` is their last in `symbol`.

    A book whose record a later handover has replaced is left out.
    """
    end = db.value(
        "SELECT min(id) FROM events WHERE book = ? AND id > ? AND (id IN (SELECT event FROM"
        " handovers) OR symbol = ? AND kind NOT IN ('cancel', 'handover'))",
        *(book, event, symbol),
    )
    if end is None:
        yield book
    for handover, successor in db.rows(
        "SELECT event, taking.book FROM handovers JOIN events taking ON taking.id = event"
        " JOIN events giving ON giving.id = follows"
        " WHERE giving.book = ? AND follows >= ? AND follows < coalesce(?, follows + 1)",
        *(book, event, end),
    ):
        yield from _heirs(db, successor, handover, symbol)


def _last_priced(db: Database, symbol: str, before: str) -> str | None:
    """Return the last recorded day before that one on which the symbol had a close."""
    sql = "SELECT day, symbols, closes FROM days WHERE day < ? ORDER BY day DESC LIMIT 300"
    for day, kept, closes in db.rows(sql, before):
        symbols = db.kept(kept)
        if symbol in symbols and struct.unpack_from("<d", closes, 8 * symbols.index(symbol))[0] > 0:
            return str(day)
    return None


def _find_deposits(db: Database) -> None:
    """Add up what was moved into each portfolio since it last allocated."""
    for row in list(db.records("books", "WHERE allocated NOTNULL")):
        deposited = Decimal(0)
        for (cash,) in db.rows(
            "SELECT cash FROM events WHERE book = ?1 AND kind IN ('deposit', 'withdrawal')"
            " AND day >= ?2 AND id > (SELECT min(id) FROM events WHERE book = ?1) ORDER BY id",
            *(row["name"], row["allocated"]),
        ):
            deposited = max(deposited + Decimal(cash), Decimal(0))
        if deposited:
            del row["checksum"]
            db.put("books", [row | {"deposited": str(deposited)}], key="name")


_STEPS: tuple[Callable[[Database], None], ...] = (_to_format_2, _to_format_3)
FORMAT = len(_STEPS) + 1


def format_of(db: Database) -> int:
    """Return the number of the format that a journal is in."""
    return int(db.value("PRAGMA user_version"))


def migrate(db: Database) -> None:
    """Bring a journal to the current format, inside the caller's transaction."""
    for step in _STEPS[format_of(db) - 1 :]:
        step(db)
    db.execute(f"PRAGMA user_version = {FORMAT}")

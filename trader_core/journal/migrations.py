"""The steps from each journal format to the next. A released step never changes.

Each step spells out the formats that it knows, and uses no class that a later release may alter.
"""

import json
from collections.abc import Callable

from trader_core.journal.database import Database, checksum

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
    tickets = db.rows("SELECT ticket FROM tickets ORDER BY rowid")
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
    db.put("broker_orders", [json.loads(ticket) for (ticket,) in tickets])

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


_STEPS: tuple[Callable[[Database], None], ...] = (_to_format_2,)
FORMAT = len(_STEPS) + 1


def format_of(db: Database) -> int:
    return int(db.value("PRAGMA user_version"))


def migrate(db: Database) -> None:
    """Bring a journal to the current format, inside the caller's transaction."""
    for step in _STEPS[format_of(db) - 1 :]:
        step(db)
    db.execute(f"PRAGMA user_version = {FORMAT}")

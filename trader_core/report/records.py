"""Decisions and fills as the commands report them."""

from datetime import date
from decimal import Decimal
from sqlite3 import Row
from typing import Any

from trader_core.api.errors import InputError, suggest
from trader_core.common.json_text import load
from trader_core.journal.calls import prompt_of
from trader_core.journal.days import recorded_symbols
from trader_core.journal.decisions import WITH_RESULT, Filter
from trader_core.journal.store import Journal

DECISION_FIELDS = (
    *("id", "book", "date", "symbol", "action", "confidence", "reason", "fault", "outcome"),
    *("detail", "size_pct", "quantity", "stop", "retried"),
)
FILL_FIELDS = ("book", "date", "symbol", "side", "quantity", "price", "fee", "stop", "decision")


def checked_filter(
    journal: Journal,
    books: tuple[str, ...],
    symbols: tuple[str, ...],
    first: date | None,
    last: date | None,
) -> Filter:
    """A mistyped name must not pass for one with nothing recorded."""
    recorded = recorded_symbols(journal) if symbols else set()
    for kind, names, known in (
        ("book", books, journal.book_names()),
        ("symbol", symbols, recorded),
    ):
        for name in names:
            if name not in known:
                raise InputError(f"{journal.path} has no {kind} {name!r}. {suggest(name, known)}")
    return Filter(books, symbols, first, last)


def plain(number: str | Decimal | None) -> str | None:
    """Decimal text without an exponent."""
    return None if number is None else f"{Decimal(number):f}"


def decision_record(row: Row) -> dict[str, Any]:
    renamed = {"date": row["day"], "outcome": row["result"], "retried": bool(row["retried"])}
    return {key: renamed[key] if key in renamed else row[key] for key in DECISION_FIELDS}


def fill_record(row: Row) -> dict[str, Any]:
    return {
        "book": row["book"],
        "date": row["day"],
        "symbol": row["symbol"],
        "side": "buy" if row["kind"] == "buy" else "sell",
        "quantity": plain(abs(Decimal(row["shares"]))),
        "price": plain(row["price"]),
        "fee": plain(row["fee"]),
        "stop": row["kind"] == "stop",
        "decision": row["decision"],
    }


def explain_decision(journal: Journal, decision_id: int) -> dict[str, Any]:
    """One decision from its inputs to its fills. What a rule's decision lacks is None."""
    rows = journal.rows(f"{WITH_RESULT} WHERE d.id = ?", decision_id)
    if not rows:
        raise InputError(
            f"{journal.path} has no decision {decision_id}. `trader decisions` lists them."
        )
    [row] = rows
    fills = "SELECT * FROM events WHERE decision = ? AND book = ? AND kind != 'cancel' ORDER BY id"
    asked = ("system", "user", "prompt_hash", "template_id", "template", "model", "reply")
    usage = ("stop_reason", "input_tokens", "output_tokens", "cost", "seconds")
    story = {
        **decision_record(row),
        "close": str(row["close"]) if row["close"] else None,
        "priority": row["priority"],
        "fills": [fill_record(fill) for fill in journal.rows(fills, decision_id, row["book"])],
        "inputs": load(row["readings"] or "null"),
        **dict.fromkeys([*asked, *usage]),
    }
    for call in journal.rows("SELECT * FROM calls WHERE id = ?", row["call"]):
        prompt = prompt_of(journal, call)
        story |= {key: call[key] for key in ("prompt_hash", "template_id", "reply", *usage)}
        story |= {
            "system": prompt.messages.system,
            "user": prompt.messages.user,
            "template": prompt.template,
            "inputs": prompt.inputs,
            "model": journal.kept(call["model"]),
            "cost": plain(call["cost"]),
        }
    return story

"""The journal's contents as flat records, which JSON, CSV and DataFrames are all made of.

Money and quantities are decimal text, days are ISO dates, and what is unknown is None.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal

from trader_core.analysis import holdings
from trader_core.analysis.prices import RecordedPrices
from trader_core.api.errors import InputError, suggest
from trader_core.books.sizing import BY_USER, STANDING
from trader_core.common.json_text import load
from trader_core.journal.decisions import DecisionRow, Filter
from trader_core.journal.events import EventRow
from trader_core.journal.journal import Journal

Row = tuple[Any, ...]
ColumnType = Literal["text", "date", "number", "integer", "flag"]
Kind = Literal["decisions", "trades", "equity", "positions", "round-trips", "outlooks", "events"]


@dataclass(frozen=True, slots=True)
class RecordKind:
    columns: Mapping[str, ColumnType]
    rows: Callable[[Journal, Filter, int | None], Iterable[Row]]
    """Takes what to match and, where it can use that, how many of the latest are wanted."""

    def record(self, row: Row) -> dict[str, Any]:
        return dict(zip(self.columns, row, strict=True))


def check_filter(journal: Journal, wanted: Filter) -> Filter:
    """A mistyped name must not pass for one with nothing recorded."""
    symbols = journal.days.symbols() if wanted.symbols else set()
    for kind, names, known in (
        ("book", wanted.books, journal.books.names()),
        ("symbol", wanted.symbols, symbols),
    ):
        for name in names:
            if name not in known:
                raise InputError(f"{journal.path} has no {kind} {name!r}. {suggest(name, known)}")
    return wanted


def plain(number: str | Decimal | None) -> str | None:
    """Return decimal text without an exponent."""
    if number is None or (isinstance(number, str) and "E" not in number):
        return number
    return f"{Decimal(number):f}"


def _decisions(journal: Journal, rows: Iterable[DecisionRow]) -> Iterator[Row]:
    """A decision without an outlook of its own has that of its book's study."""
    studied = lru_cache(journal.outlooks.on)
    for d in rows:
        outlook = d.outlook
        if outlook is None and not d.fault and d.detail not in (BY_USER, STANDING):
            outlook = studied(d.book, d.day).get(d.symbol)
        yield (
            d.id, d.book, d.day, d.symbol, d.action, d.confidence, d.reason, d.fault, d.outcome,
            d.detail, d.size_pct, d.quantity, d.stop, bool(d.retried), outlook, d.guard,
            d.weight_pct,
        )  # fmt: skip


def _fill(e: EventRow) -> Row:
    side, quantity = "buy" if e.kind == "buy" else "sell", plain(e.shares.lstrip("-"))
    stopped = e.kind == "stop"
    return (
        e.book,
        e.day,
        e.symbol,
        side,
        quantity,
        plain(e.price),
        plain(e.fee),
        stopped,
        e.decision,
    )


def _books(journal: Journal, wanted: Filter) -> Iterable[str]:
    return dict.fromkeys(wanted.books or journal.books.names())


def _span(wanted: Filter) -> tuple[str, str]:
    return str(wanted.first or date.min), str(wanted.last or date.max)


def _equity(journal: Journal, wanted: Filter, _: int | None) -> Iterator[Row]:
    first, last = _span(wanted)
    for book in _books(journal, wanted):
        for day, equity, cash, transfer, stale in journal.books.marks(book):
            if first <= day <= last:
                yield book, day, plain(equity), plain(cash), plain(transfer), stale


def _events(journal: Journal, wanted: Filter, _: int | None) -> Iterator[Row]:
    for e in journal.events.find(wanted):
        yield e.book, e.day, e.kind, e.symbol, plain(e.shares), plain(e.cash), e.decision


def _positions(journal: Journal, wanted: Filter, _: int | None) -> Iterator[Row]:
    (first, last), prices = _span(wanted), RecordedPrices(journal)
    for book in _books(journal, wanted):
        days = [mark.day for mark in journal.books.marks(book) if first <= mark.day <= last]
        for day, shares, closes in holdings.daily_holdings(journal, prices, book, days):
            for (symbol, quantity), close in zip(shares.items(), closes, strict=True):
                if not wanted.symbols or symbol in wanted.symbols:
                    value = None if math.isnan(close) else f"{float(quantity) * close:.2f}"
                    yield book, day, symbol, f"{quantity:f}", value


def _round_trips(journal: Journal, wanted: Filter, _: int | None) -> Iterator[Row]:
    first, last = _span(wanted)
    for book in _books(journal, wanted):
        for trip in holdings.round_trips(journal, book):
            assert trip.exit
            if first <= trip.exit.day <= last and trip.symbol in (wanted.symbols or [trip.symbol]):
                amounts = [trip.bought, trip.cost, trip.proceeds, trip.dividends]
                known = [plain(amount) if trip.entered else None for amount in amounts]
                gain = trip.gain
                result = float(gain / trip.cost) if trip.entered and gain is not None else None
                days, stopped = (trip.entered, trip.exit.day), trip.exit.kind == "stop"
                yield book, trip.symbol, *days, *known, plain(gain), result, stopped, trip.decision


RECORDS: Mapping[Kind, RecordKind] = {
    "decisions": RecordKind(
        {
            "id": "integer", "book": "text", "date": "date", "symbol": "text", "action": "text",
            "confidence": "number", "reason": "text", "fault": "text", "outcome": "text",
            "detail": "text", "size_pct": "number", "quantity": "number", "stop": "number",
            "retried": "flag", "outlook": "number", "guard": "text", "weight_pct": "number",
        },
        lambda journal, wanted, latest: _decisions(journal, journal.decisions.find(wanted, latest)),
    ),
    "trades": RecordKind(
        {
            "book": "text", "date": "date", "symbol": "text", "side": "text", "quantity": "number",
            "price": "number", "fee": "number", "stop": "flag", "decision": "integer",
        },
        lambda journal, wanted, latest: map(_fill, journal.events.fills(wanted, latest)),
    ),
    "equity": RecordKind(
        {
            "book": "text", "date": "date", "equity": "number", "cash": "number",
            "transfer": "number", "stale": "integer",
        },
        _equity,
    ),
    "positions": RecordKind(
        {"book": "text", "date": "date", "symbol": "text", "quantity": "number", "value": "number"},
        _positions,
    ),
    "round-trips": RecordKind(
        {
            "book": "text", "symbol": "text", "entered": "date", "exited": "date",
            "quantity": "number", "cost": "number", "proceeds": "number", "dividends": "number",
            "gain": "number", "return": "number", "stop": "flag", "decision": "integer",
        },
        _round_trips,
    ),
    "outlooks": RecordKind(
        {"book": "text", "date": "date", "symbol": "text", "outlook": "number"},
        lambda journal, wanted, _: journal.outlooks.find(wanted),
    ),
    "events": RecordKind(
        {
            "book": "text", "date": "date", "kind": "text", "symbol": "text", "shares": "number",
            "cash": "number", "decision": "integer",
        },
        _events,
    ),
}  # fmt: skip


def explain_decision(journal: Journal, decision_id: int) -> dict[str, Any]:
    """Return one decision from its inputs to its fills. What a rule's decision lacks is None."""
    if not (row := journal.decisions.get(decision_id)):
        raise InputError(
            f"{journal.path} has no decision {decision_id}. `trader decisions` lists them."
        )
    asked = ("system", "user", "prompt_hash", "template_id", "template", "schema", "model")
    answered = ("reply", "stop_reason", "input_tokens", "output_tokens", "cost", "seconds")
    fills = journal.events.of_decision(row.book, decision_id)
    story = {
        **RECORDS["decisions"].record(*_decisions(journal, [row])),
        "close": str(row.close) if row.close else None,
        "priority": row.priority,
        "guards": [one._asdict() for one in journal.guards.on(row.book, row.day, row.symbol)],
        "unchecked": journal.notices.unchecked(row.book, str(date.max)),
        "fills": [RECORDS["trades"].record(_fill(fill)) for fill in fills],
        "inputs": load(row.readings or "null"),
        **dict.fromkeys([*asked, *answered]),
    }
    if row.call and (call := journal.calls.get(row.call)):
        prompt = journal.calls.prompt(call)
        story |= {key: getattr(call.outcome, key) for key in answered}
        story |= {
            "system": prompt.messages.system,
            "user": prompt.messages.user,
            "prompt_hash": call.prompt_hash,
            "template_id": call.template_id,
            "template": prompt.template,
            "schema": prompt.schema,
            "inputs": prompt.inputs,
            "model": journal.calls.model(call),
            "cost": plain(call.outcome.cost),
        }
    return story

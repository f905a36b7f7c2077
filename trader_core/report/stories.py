"""What lies behind a decision, as `trader why` and the page tell it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import date
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any

from trader_core.api import fmt
from trader_core.api.errors import InputError
from trader_core.books.sizing import BY_USER, STANDING
from trader_core.common.json_text import load
from trader_core.journal.calls import Call
from trader_core.journal.decisions import DecisionRow
from trader_core.journal.journal import Journal
from trader_core.prompt.template import Layout
from trader_core.report.amounts import exact_bill, price
from trader_core.report.conversations import calls_behind, transcript
from trader_core.report.records import RECORDS, decimal_text, decision_row, trade_row

Story = dict[str, Any]

_ASKED = ("system", "user", "prompt_hash", "template_id", "template", "schema", "model")
_ANSWERED = (
    *("reply", "stop_reason", "input_tokens", "output_tokens", "cached_tokens"),
    *("cache_write_tokens", "cost", "seconds"),
)
_WITHOUT_A_CALL = dict.fromkeys([*_ASKED, *_ANSWERED, "symbols_in_call", "cost_per_symbol"])
_KEPT_AT_HAND = 256


def explain_decision(journal: Journal, decision_id: int) -> Story:
    """Return what `trader why --json` prints. Raise `InputError` for an unknown id."""
    row = journal.decisions.get(decision_id)
    if not row:
        raise InputError(
            f"{journal.path} has no decision {decision_id}. `trader decisions` lists them."
        )
    return Stories(journal).of(row)


class Stories:
    """Reads the stories of a journal's decisions, and keeps what several of them share."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._setups = cache(journal.books.setups)
        self._unchecked = cache(lambda book: journal.notices.unchecked(book, str(date.max)))
        self._outlooks = lru_cache(_KEPT_AT_HAND)(journal.outlooks.on)
        self._ids = lru_cache(_KEPT_AT_HAND)(lambda book, day: journal.decisions.ids([book], [day]))
        self._of_call = lru_cache(_KEPT_AT_HAND)(self._read_call)
        self._currencies, self._unit = journal.rates.load().currencies, journal.header.unit

    def of(self, row: DecisionRow, *, with_texts: bool = True) -> Story:
        """Return a decision with its inputs, prompt, reply and fills. What it lacks is None.

        The tokens and the `cost` are those of the whole call, or of all that an agent made. Without
        `with_texts`, the prompt is not read.
        """
        journal = self._journal
        fills = journal.events.of_decision(row.book, row.id)
        return {
            **RECORDS["decisions"].record(decision_row(row, self._outlooks)),
            "close": str(row.close) if row.close else None,
            "currency": self._currencies.get(row.symbol, self._unit),
            "sources": self._sources_of(row),
            "guards": [one._asdict() for one in journal.guards.on(row.book, row.day, row.symbol)],
            "unchecked": self._unchecked(row.book),
            "fills": [RECORDS["trades"].record(trade_row(fill)) for fill in fills],
            "inputs": load(row.readings or "null"),
            **_WITHOUT_A_CALL,
            "calls": [],
            "tool_results": [],
            **(self._of_call(row.call, with_texts) if row.call else {}),
        }

    def _read_call(self, call_id: int, with_texts: bool) -> Story:
        """Return the entries of a story that come from its model call."""
        journal = self._journal
        if not (call := journal.calls.get(call_id)):
            return {}
        symbols, cost = len(call.subjects.split()) or 1, call.outcome.cost
        return {
            **{key: getattr(call.outcome, key) for key in _ANSWERED},
            "prompt_hash": call.prompt_hash,
            "template_id": call.template_id,
            "model": journal.calls.model(call),
            "cost": decimal_text(cost),
            "symbols_in_call": symbols,
            "cost_per_symbol": None if cost is None else decimal_text(Decimal(cost) / symbols),
            **(self._texts_of(call) if with_texts else {}),
        }

    def _texts_of(self, call: Call) -> Story:
        """Return a call's prompt with what it was built from, and all of an agent's calls."""
        journal = self._journal
        prompt = journal.calls.prompt(call)
        return {
            "system": prompt.messages.system,
            "user": prompt.messages.user,
            "template": prompt.template,
            "schema": prompt.schema,
            "inputs": prompt.inputs,
            "calls": [
                one | {"cost": decimal_text(one["cost"])} for one in calls_behind(journal, call)
            ],
            "tool_results": [
                {"name": one.name, "arguments": one.arguments, "result": one.text}
                for one in journal.conversations.results(call.id)
            ],
        }

    def _sources_of(self, row: DecisionRow) -> list[dict[str, Any]]:
        """Return what each book that a strategy's decision draws on said of its symbol that day.

        Each has the `book`, its `outlook`, and the id, `reason` and `fault` of its `decision`. What
        that book has not recorded is None.
        """
        setups = [setup for day, setup in self._setups(row.book) if day <= row.day]
        if not setups or row.detail in (BY_USER, STANDING):
            return []
        sources = []
        for name, source in setups[-1].get("sources", {}).items():
            book = source.get("kept_as", name)
            decision = self._ids(book, row.day).get((book, row.day, row.symbol))
            theirs = self._journal.decisions.get(decision) if decision else None
            sources.append(
                {
                    "book": book,
                    "decision": decision,
                    "outlook": self._outlooks(book, row.day).get(row.symbol),
                    "reason": theirs.reason if theirs else None,
                    "fault": theirs.fault if theirs else None,
                }
            )
        return sources


def texts_of(story: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Return a title and a text for each part of a story's prompt or calls, and its reply."""
    parts = [("System", story["system"]), ("User", story["user"])]
    if story["template"] and story["template"]["strategy"].get("agent"):
        parts = list(transcript(story["calls"]))
    return [
        (title, text) for title, text in (*parts, ("Reply", story["reply"])) if text is not None
    ]


def lines_of(story: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield a label and a text for each thing that a story says, but for its long texts."""
    unit = story["currency"]
    confidence = "" if story["confidence"] is None else f", confidence {story['confidence']:g}"
    layout = Layout.of_record(story["template"]) if story["template"] else None
    if layout is not Layout.FORECAST:
        yield "Action", story["action"] + confidence
    if story["weight_pct"] is not None:
        yield "Weight", f"{story['weight_pct']:g}% of equity"
    if story["outlook"] is not None:
        yield "Outlook", f"{story['outlook']:g}"
    yield "Reason", fmt.one_line(story["reason"])
    causes = [story["fault"], story["detail"], "retried later" if story["retried"] else None]
    cause = ", ".join(filter(None, causes))
    if cause or layout is not Layout.FORECAST:
        yield "Outcome", ": ".join(filter(None, [story["outcome"], cause]))
    for source in story["sources"]:
        yield f"Source {source['book']}", _describe_source(source)
    for change in story["guards"]:
        done = _describe_guard_change(change, unit)
        yield f"Guard {change['guard']}", f"{done}: {fmt.one_line(change['reason'])}"
    if story["stop"] and not story["quantity"]:
        yield "Stop", f"raised to {price(story['stop'], unit)}"
    if story["quantity"]:
        stop = f", stop {price(story['stop'], unit)}" if story["stop"] else ""
        yield (
            "Order",
            f"{story['quantity']} shares, from a close of {price(story['close'], unit)}{stop}",
        )
    for fill in story["fills"]:
        sale = (
            f"{fill['side']} {fill['quantity']} at {price(fill['price'], unit)} on {fill['date']}"
        )
        yield "Stopped" if fill["stop"] else "Filled", sale
    if story["unchecked"]:
        yield "Warning", story["unchecked"]
    if story["model"]:
        yield from _lines_on_the_call(story)
    elif readings := story["inputs"]:
        yield "Readings", ", ".join(f"{k} {fmt.number(value)}" for k, value in readings.items())


def _lines_on_the_call(story: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the lines on a story's model, its usage, its hashes and the sections that it lacked."""
    model, calls = story["model"], len(story["calls"])
    yield "Model", model["model"] + (" (a stand-in, not a model)" if model["stand_in"] else "")
    tokens = f"{fmt.count(story['input_tokens'])} tokens in"
    if story["cached_tokens"] or story["cache_write_tokens"]:
        read, written = map(fmt.count, (story["cached_tokens"], story["cache_write_tokens"]))
        tokens += f" ({read} read from the cache, {written} written to it)"
    tokens += f", {fmt.count(story['output_tokens'])} out"
    yield "Usage", f"{tokens}; cost {exact_bill(story['cost'])}; {fmt.number(story['seconds'])} s"
    if calls > 1:
        asked = Counter(call["model"]["model"] for call in story["calls"])
        each = ", ".join(f"{count} to {name}" for name, count in asked.items())
        yield "Calls", f"{each}. The usage is that of all {calls}."
    if (symbols := story["symbols_in_call"]) > 1:
        shared = f"{'one call on' if calls == 1 else 'for'} {symbols:,} symbols"
        yield "Shared", f"that is {shared}; cost {exact_bill(story['cost_per_symbol'])} for each"
    yield "Template", story["template_id"]
    yield "Prompt hash", story["prompt_hash"]
    if story["template"]:
        inputs = story["inputs"]
        records = {**inputs["sections"], **(inputs["symbols"] or {}).get(story["symbol"], {})}
        for name, section in records.items():
            if section["error"]:
                yield "Not shown", f"{name}: {section['error']}"


def _describe_source(source: Mapping[str, Any]) -> str:
    """Return what a source said of the symbol that day, and the command that shows more."""
    outlook = source["outlook"]
    said = "no outlook that day" if outlook is None else f"outlook {outlook:g}"
    if source["decision"] is None:
        return said
    return f"{said}; see `trader why {source['decision']}`: {fmt.one_line(source['reason'], 200)}"


def _describe_guard_change(change: Mapping[str, Any], unit: str | None) -> str:
    """Return what a guard did to a decision, in a few words."""
    match change["change"]:
        case "shrunk":
            return f"shrank the buy to {change['to']:.3g}% of the usual size"
        case "sold":
            return f"decided to sell {change['to']:.3g}%"
        case "raised":
            return f"raised the stop to {price(change['to'], unit)}"
        case "blocked":
            return "blocked the buy"
        case "refused":
            return "was overruled"
    return "failed"

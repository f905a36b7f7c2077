"""Model calls: the request, stored before it is sent, and what came back."""

import zlib
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from sqlite3 import Row
from typing import Any

from trader_core.api.decision import Decision
from trader_core.api.model import Reply
from trader_core.common.json_text import digest
from trader_core.journal.store import Journal
from trader_core.prompt.reply import parse_decision
from trader_core.prompt.sections import Prompt
from trader_core.prompt.template import Messages

INTERRUPTED = Decision.faulted("interrupted", "The run ended before the model answered.")


@dataclass(frozen=True, slots=True)
class Question:
    key: str
    purpose: str
    book: str
    day: date
    symbol: str
    prompt: Prompt


@dataclass(frozen=True, slots=True)
class Answer:
    call: int | None
    """None if nothing was sent."""
    decision: Decision
    reply: Reply | None = None
    cost: Decimal | None = None
    seconds: float | None = None


def record_question(journal: Journal, question: Question, model: dict[str, Any]) -> int:
    prompt = question.prompt
    return journal.insert(
        "calls",
        key=question.key,
        purpose=question.purpose,
        book=question.book,
        day=str(question.day),
        symbol=question.symbol,
        prompt_hash=prompt.messages.prompt_hash,
        template_id=digest(prompt.template),
        template=journal.keep(prompt.template),
        system=journal.keep(prompt.messages.system),
        # Compressed together, the facts cost little beyond the text that repeats them.
        user_and_inputs=journal.keep({"user": prompt.messages.user, "inputs": prompt.inputs}),
        model=journal.keep(model),
    )


def record_answer(journal: Journal, answer: Answer) -> None:
    reply, decision = answer.reply, answer.decision
    columns: dict[str, object] = {"fault": decision.fault, "error": decision.reason}
    if reply:
        columns = {
            "reply": reply.text,
            "stop_reason": reply.stop_reason,
            "reply_check": _check(reply.text, reply.stop_reason),
            "input_tokens": reply.input_tokens,
            "output_tokens": reply.output_tokens,
            "cost": None if answer.cost is None else str(answer.cost),
        }
    journal.db.execute(
        f"UPDATE calls SET {' = ?, '.join(columns)} = ?, seconds = ? WHERE id = ?",
        (*columns.values(), answer.seconds, answer.call),
    )


def stored_answer(journal: Journal, key: str) -> Answer | None:
    rows = journal.rows("SELECT * FROM calls WHERE key = ? AND reply IS NOT NULL", key)
    return answer_of(rows[0]) if rows else None


def answer_of(call: Row) -> Answer:
    """Of a call that got a reply."""
    reply = Reply(call["reply"], call["stop_reason"], call["input_tokens"], call["output_tokens"])
    cost = None if call["cost"] is None else Decimal(call["cost"])
    decision = parse_decision(reply.text, reply.stop_reason)
    return Answer(call["id"], decision, reply, cost, call["seconds"])


def prompt_of(journal: Journal, call: Row) -> Prompt:
    body = journal.kept(call["user_and_inputs"])
    messages = Messages(journal.kept(call["system"]), body["user"])
    return Prompt(messages, journal.kept(call["template"]), body["inputs"])


def spent_on(journal: Journal, day: date) -> tuple[int, Decimal]:
    """Calls and known cost for a day's decisions. What a service refused was not billed."""
    rows = journal.rows(
        "SELECT cost FROM calls WHERE day = ? AND purpose != 'replay' "
        "AND fault IS NOT 'service_error'",
        str(day),
    )
    return len(rows), sum((Decimal(cost) for (cost,) in rows if cost), Decimal(0))


def replies_that_stand(journal: Journal, book: str) -> int:
    """Those up to a backtest's first gap. An answer there may change all later prompts."""
    decided = "FROM decisions d LEFT JOIN calls c ON c.id = d.call WHERE d.book = ?1"
    gap = f"SELECT coalesce(min(d.day), '9999') {decided} AND c.reply IS NULL"
    count: int = journal.value(f"SELECT count(c.reply) {decided} AND d.day <= ({gap})", book)
    return count


def reply_is_intact(call: Row) -> bool:
    return call["reply"] is None or call["reply_check"] == _check(
        call["reply"], call["stop_reason"]
    )


def _check(text: str, stop_reason: str) -> int:
    return zlib.crc32(f"{stop_reason}\0{text}".encode())


def close_interrupted(journal: Journal) -> None:
    """Give each call that a crash cut short the faulted HOLD that it never got."""
    unanswered = "reply IS NULL AND fault IS NULL"
    journal.db.execute(
        "INSERT INTO decisions (book, day, symbol, action, reason, fault, outcome, call)"
        f" SELECT book, day, symbol, 'hold', ?, ?, 'faulted', id FROM calls WHERE {unanswered}"
        " AND purpose = 'run'",
        (INTERRUPTED.reason, INTERRUPTED.fault),
    )
    journal.db.execute(
        f"UPDATE calls SET fault = ?, error = ? WHERE {unanswered}",
        (INTERRUPTED.fault, INTERRUPTED.reason),
    )

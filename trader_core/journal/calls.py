"""Model calls: each request, stored before it is sent, and what came back."""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from trader_core.api.decision import Decision
from trader_core.api.model import Reply
from trader_core.common.json_text import digest
from trader_core.journal.database import Database, IsoDay
from trader_core.journal.decisions import OF_A_KNOWN_SYMBOL, Decisions, Filter
from trader_core.prompt.reply import parse_decision, parse_entries
from trader_core.prompt.template import ALL_SYMBOLS, Messages, Prompt
from trader_core.prompt.weights import faults_in_a_reply

Purpose = Literal["run", "backtest", "replay"]
ModelRecord = Mapping[str, Any]
"""A model's name in the config, and its settings, as `Endpoint.record` gives them."""

IS_BILLED = "fault IS NOT 'service_error'"
_LEFT_OUT = Decision("hold", "The reply has no entry for it.")
_INTERRUPTED = Decision.faulted("interrupted", "The run ended before the model answered.")


@dataclass(frozen=True, slots=True)
class Question:
    key: str
    """A book never asks a question again whose key has a reply in the journal."""
    purpose: Purpose
    book: str
    day: date
    symbol: str
    prompt: Prompt


@dataclass(frozen=True, slots=True)
class Answer:
    call: int | None
    """Its row in the journal; None if it has none."""
    decision: Decision
    reply: Reply | None = None
    cost: Decimal | None = None
    seconds: float | None = None
    denied: bool = False
    """The call failed because the key was refused or its credit is spent."""
    entries: Mapping[str, Decision] | None = None
    """Of a readable reply about the whole portfolio. `decision` is then a plain HOLD."""

    @classmethod
    def read(cls, call: int | None, symbol: str, reply: Reply, cost: Decimal | None) -> "Answer":
        parse = parse_entries if symbol == ALL_SYMBOLS else parse_decision
        if isinstance(found := parse(reply.text, reply.stop_reason), Decision):
            return cls(call, found, reply, cost)
        return cls(call, _LEFT_OUT, reply, cost, entries=found)

    def checked_against(self, prompt: Prompt) -> "Answer":
        """Return it with a fault for each weight that makes no sense for the prompt's book."""
        if not self.entries:
            return self
        faults = faults_in_a_reply(self.entries, prompt.inputs["weights"])
        return replace(self, entries={**self.entries, **faults})

    def about(self, symbol: str) -> "Answer":
        """Return it with that symbol's entry as its decision, if it has entries."""
        entry = self.entries and self.entries.get(symbol)
        return replace(self, decision=entry) if entry else self


class Outcome(NamedTuple):
    """How a call ended, in the columns that the journal and the reply store both have."""

    reply: str | None = None
    stop_reason: str | None = None
    reply_check: int | None = None
    fault: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: str | None = None
    seconds: float | None = None

    @classmethod
    def of(cls, answer: Answer) -> "Outcome":
        if not (reply := answer.reply):
            return cls(fault=answer.decision.fault, seconds=answer.seconds)
        return cls(
            reply.text, reply.stop_reason, _check(reply.text, reply.stop_reason), None,
            reply.input_tokens, reply.output_tokens,
            None if answer.cost is None else str(answer.cost), answer.seconds,
        )  # fmt: skip

    @property
    def intact(self) -> bool:
        return self.reply is None or self.reply_check == _check(self.reply, self.stop_reason)

    def answer(self, call: int | None, symbol: str) -> Answer:
        """Read the reply again. The call must have got one."""
        assert self.reply is not None
        reply = Reply(self.reply, str(self.stop_reason), self.input_tokens, self.output_tokens)
        cost = None if self.cost is None else Decimal(self.cost)
        return replace(Answer.read(call, symbol, reply, cost), seconds=self.seconds)


class Call(NamedTuple):
    """A stored call. `Calls.prompt` and `Calls.model` read the texts that it points to."""

    id: int
    purpose: Purpose
    book: str
    day: IsoDay
    symbol: str
    prompt_hash: str
    template_id: str
    template: int
    system: int
    user_and_inputs: int
    schema: int
    model: int
    outcome: Outcome


class Usage(NamedTuple):
    """A book's calls of one day."""

    day: IsoDay
    cost: Decimal | None
    """None if that of any reply is unknown."""
    prompts: Counter[str]
    """How many had each section. Format 1 did not record what was missing, and is left out."""
    available: Counter[str]


_HEAD = len(Call._fields) - 1
_COLUMNS = ", ".join(f"c.{column}" for column in (*Call._fields[:_HEAD], *Outcome._fields))


class Calls:
    def __init__(self, database: Database) -> None:
        self._db = database
        self._shared = lru_cache(database.kept)
        self._latest: dict[str, tuple[object, int, str]] = {}
        """By column, the very object that the last call has stored there, with its id and hash."""

    def add(self, question: Question, model: ModelRecord, *, reused: bool = False) -> int:
        db, prompt = self._db, question.prompt
        template, template_id = self._keep("template", prompt.template)
        return db.insert(
            "calls",
            key=question.key,
            purpose=question.purpose,
            book=question.book,
            day=str(question.day),
            symbol=question.symbol,
            prompt_hash=prompt.messages.prompt_hash,
            template_id=template_id,
            template=template,
            system=self._keep("system", prompt.messages.system)[0],
            # Compressed together, the facts cost little beyond the text that repeats them.
            user_and_inputs=db.keep({"user": prompt.messages.user, "inputs": prompt.inputs}),
            schema=self._keep("schema", prompt.schema)[0],
            model=self._keep("model", model)[0],
            reused=reused,
            missing=None if prompt.missing is None else " ".join(prompt.missing),
        )

    def finish(self, answer: Answer) -> None:
        assert answer.call
        error = None if answer.reply else answer.decision.reason
        self._db.update("calls", answer.call, **Outcome.of(answer)._asdict(), error=error)

    def close_interrupted(self) -> None:
        """Mark each call that a crash cut short, and give each of its symbols a faulted HOLD."""
        unanswered, hold = "reply IS NULL AND fault IS NULL", _INTERRUPTED
        for call in list(self._select(f"{unanswered} AND purpose = 'run'")):
            symbols = [call.symbol]
            if call.symbol == ALL_SYMBOLS:
                symbols = list(self.prompt(call).inputs["symbols"])
            Decisions(self._db).add_fault(call.book, call.day, symbols, hold, call.id)
        sql = f"UPDATE calls SET fault = ?, error = ? WHERE {unanswered}"
        self._db.execute(sql, hold.fault, hold.reason)

    def answer_to(self, question: Question) -> Answer | None:
        where = "key = ? AND book = ? AND reply IS NOT NULL"
        for call in self._select(where, question.key, question.book):
            if call.schema == self._db.find(question.prompt.schema):
                return call.outcome.answer(call.id, call.symbol)
        return None

    def get(self, call: int) -> Call | None:
        return next(self._select("id = ?", call), None)

    def with_reply(self) -> Iterator[Call]:
        return self._select("reply IS NOT NULL ORDER BY id")

    def of_books(self) -> tuple[int, Iterator[Call]]:
        """Return the calls that books made, as opposed to replays, after their number."""
        count = self._db.value("SELECT count(*) FROM calls WHERE purpose != 'replay'")
        return count, self._select("purpose != 'replay' ORDER BY id")

    def behind(self, wanted: Filter) -> dict[int, Call]:
        """Return the call of each matching decision that a model replied to, by decision."""
        where, values = wanted.where("d")
        rows = self._db.each(
            f"SELECT d.id, {_COLUMNS} FROM decisions d JOIN calls c ON c.id = d.call"
            f" WHERE c.reply IS NOT NULL AND {OF_A_KNOWN_SYMBOL} AND {where} ORDER BY d.id",
            *values,
        )
        return {row[0]: _call(row[1:]) for row in rows}

    def prompt(self, call: Call) -> Prompt:
        body = self._db.kept(call.user_and_inputs)
        messages = Messages(self._shared(call.system), body["user"])
        return Prompt(messages, self._shared(call.template), body["inputs"], self.schema(call))

    def schema(self, call: Call) -> Mapping[str, Any]:
        schema: Mapping[str, Any] = self._shared(call.schema)
        return schema

    def model(self, call: Call) -> ModelRecord:
        record: ModelRecord = self._shared(call.model)
        return record

    def billed_on(self, day: date) -> list[str | None]:
        """Return the cost of each call that was made for a day's decisions; None if unknown."""
        sql = f"SELECT cost FROM calls WHERE day = ? AND purpose != 'replay' AND {IS_BILLED}"
        return [cost for (cost,) in self._db.rows(f"{sql} AND NOT reused", str(day))]

    def usage(self, book: str) -> Iterator[Usage]:
        """Sum up the book's calls, day by day.

        Format 1 kept the replies of earlier backtests too, and those cost this one nothing.
        """
        paid = (
            "reply NOTNULL AND (purpose = 'run' OR missing NOTNULL"
            " OR id IN (SELECT call FROM decisions WHERE book = ?1 AND call NOTNULL))"
        )
        last_try = (
            "reply NOTNULL OR NOT EXISTS (SELECT 1 FROM calls WHERE key = c.key AND id > c.id)"
        )
        # Grouped by more than the day, the rows would have to be sorted, which takes far longer.
        for day, prompts, costs in self._db.each(
            f"SELECT day, group_concat(template || ' ' || missing) FILTER (WHERE {last_try}),"
            f" group_concat(coalesce(cost, 'NaN')) FILTER (WHERE {paid})"
            " FROM calls c WHERE book = ?1 AND purpose != 'replay' GROUP BY day",
            book,
        ):
            cost = sum((Decimal(one) * count for one, count in _counted(costs)), Decimal(0))
            usage = Usage(day, None if cost.is_nan() else cost, Counter(), Counter())
            for kind, count in _counted(prompts):
                template, *missing = kind.split()
                record = self._shared(int(template))
                if not isinstance(record, Mapping) or record["sections"] is None:
                    raise self._db.damaged("a call points to another text than its template")
                for section in record["sections"]:
                    usage.prompts[name := section["stamp"].rpartition("@")[0]] += count
                    usage.available[name] += count * (name not in missing)
            yield usage

    def last_asked(self, before: date, calls: int) -> dict[str, IsoDay]:
        """Return the last day on which each symbol was asked about, among that many calls."""
        latest = (
            "SELECT symbol, day FROM calls WHERE day < ? AND purpose != 'replay'"
            " ORDER BY day DESC, id DESC LIMIT ?"
        )
        sql = f"SELECT symbol, max(day) FROM ({latest}) GROUP BY symbol"
        return dict(self._db.rows(sql, str(before), calls))

    def mean_output_tokens(self, model: ModelRecord) -> float | None:
        """Return the mean length of this model's replies among the last 500 calls."""
        mean: float | None = self._db.value(
            "SELECT avg(output_tokens) FROM (SELECT * FROM calls ORDER BY id DESC LIMIT 500)"
            f" WHERE model = ? AND symbol != '{ALL_SYMBOLS}'",
            self._db.find(model),
        )
        return mean

    def first_wording(self, stamp: str, fingerprint: str) -> str:
        """Return the fingerprint that a stamp first had here, recording this one if it is new."""
        self._db.execute("INSERT OR IGNORE INTO wordings VALUES (?, ?)", stamp, fingerprint)
        return str(self._db.value("SELECT fingerprint FROM wordings WHERE stamp = ?", stamp))

    def _keep(self, column: str, value: object) -> tuple[int, str]:
        """Return the id and the hash of a text that calls have in common."""
        if (latest := self._latest.get(column)) is None or latest[0] is not value:
            latest = self._latest[column] = value, self._db.keep(value), digest(value)
        return latest[1:]

    def _select(self, where: str, *parameters: object) -> Iterator[Call]:
        rows = self._db.each(f"SELECT {_COLUMNS} FROM calls c WHERE {where}", *parameters)
        return map(_call, rows)


def _counted(listed: str | None) -> Iterable[tuple[str, int]]:
    return Counter(listed.split(",") if listed else ()).items()


def _call(row: tuple[Any, ...]) -> Call:
    return Call._make((*row[:_HEAD], Outcome._make(row[_HEAD:])))


def _check(text: str, stop_reason: str | None) -> int:
    return zlib.crc32(f"{stop_reason}\0{text}".encode())

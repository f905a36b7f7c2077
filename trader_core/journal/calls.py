"""Model calls: each request, stored before it is sent, and what came back. No reply is parsed."""

import json
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import date
from decimal import Decimal
from functools import lru_cache
from operator import methodcaller
from typing import Any, Literal, NamedTuple

from trader_core.api.decision import Decision
from trader_core.api.model import Reply, ToolCall
from trader_core.api.secrets import redact
from trader_core.common.json_text import digest
from trader_core.journal.database import Database, IsoDay, Packed, Sample, pack
from trader_core.journal.decisions import OF_A_KNOWN_SYMBOL, Decisions, Filter
from trader_core.prompt.template import MISSING, Messages, Prompt

Purpose = Literal["run", "backtest", "replay"]
ModelRecord = Mapping[str, Any]
"""A model's name in the config, and its settings, as `Endpoint.record` gives them."""

MAY_BE_BILLED = "fault IS NOT 'service_error'"
"""SQL for the calls that count against a cap: all but those that the service turned down."""
IS_UNPRICED = f"(reply ISNULL AND {MAY_BE_BILLED} AND coalesce(cost + 0, 1) > 0)"
"""SQL for the calls that got no reply, and may have been billed beyond any cost on record."""
HAS_ONE_SUBJECT = "subjects != '' AND subjects NOT LIKE '% %'"
BLIND_TWIN = "blind twin"
"""How the name begins under which a blind twin's calls are stored, in place of a book's."""
OF_AN_AGENT = "agent:"
"""How the `Question.stored_as` of each call in an agent's conversation begins."""
FROM_THE_STORE, FROM_AN_EARLIER_ROW = 1, 2
"""Where a reply that is not paid for again comes from."""
_OF_A_DECISION = "purpose != 'replay' AND parent ISNULL"
_INTERRUPTED = Decision.faulted("interrupted", "The run ended before the model answered.")


@dataclass(frozen=True, slots=True)
class Question:
    """What one book asks a model in one call."""

    key: str
    """Names the question within its book. One whose key has a reply is never asked again."""
    book: str
    day: date
    subjects: tuple[str, ...]
    """The symbols that it is about, sorted."""
    prompt: Prompt
    group_size: int | None = None
    """For a forecast, the most symbols that each of its questions of the day may have."""
    packed: Packed | None = None
    """Its user text and inputs as they are stored, if `with_packed_inputs` has prepared that."""
    parent: int | None = None
    """For one of an agent's calls, the row of its conversation."""
    calls_left: int = 1
    """How many calls its decision is likely to take from here on, with this one."""

    @property
    def stored_as(self) -> str:
        """What the reply store finds it by: its prompt's hash or, for an agent, its key's end."""
        return self.key.rpartition("/")[2] if self.parent else self.prompt.messages.prompt_hash

    def with_packed_inputs(self) -> "Question":
        """Return it in a form that takes little room: its prompt's inputs name only its symbols."""
        bare = replace(self.prompt, inputs={"symbols": self.subjects})
        return replace(self, prompt=bare, packed=pack(self.user_and_inputs()))

    def user_and_inputs(self) -> dict[str, Any]:
        """Return its user text and inputs as they are stored.

        Compressed together, the facts cost little beyond the text that repeats them.
        """
        messages, inputs = self.prompt.messages, self.prompt.inputs
        return {"user": messages.user, "inputs": inputs, **messages.rest()}


@dataclass(frozen=True, slots=True)
class Answer:
    """What came of a question: a reply, or else the faulted HOLD that says why there is none."""

    reply: Reply | None = None
    fault: Decision | None = None
    cost: Decimal | None = None
    """In dollars; None if it is not known."""
    seconds: float | None = None
    call: int | None = None
    """Its row in the journal; None if it has none."""
    denied: bool = False
    """The call failed because the key was refused or its credit is spent."""
    batch: str | None = None
    """The provider's id of the batch that its reply came in, at a lower cost."""

    @property
    def fault_code(self) -> str | None:
        """The code of the fault, such as "timeout"; None if there is none."""
        return self.fault.fault if self.fault else None

    @property
    def is_unpriced(self) -> bool:
        """Whether the call was sent and timed out, so that it may have cost an unknown amount."""
        return self.call is not None and self.fault_code == "timeout" and self.cost != 0


class Outcome(NamedTuple):
    """How a call ended, in the columns that the journal and the reply store both have."""

    reply: str | None = None
    stop_reason: str | None = None
    reply_check: int | None = None
    fault: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    cost: str | None = None
    seconds: float | None = None
    batch: str | None = None
    tool_use: str | None = None

    @classmethod
    def of(cls, answer: Answer) -> "Outcome":
        """Return the columns that store this answer."""
        cost = None if answer.cost is None else str(answer.cost)
        if not (reply := answer.reply):
            return cls(fault=answer.fault_code, cost=cost, seconds=answer.seconds)
        tool_use = None
        if reply.tool_calls:
            calls = list(map(asdict, reply.tool_calls))
            tool_use = json.dumps({"calls": calls, "native": reply.native and redact(reply.native)})
        return cls(
            reply=reply.text,
            stop_reason=reply.stop_reason,
            reply_check=_reply_checksum(reply.text, reply.stop_reason, tool_use),
            input_tokens=reply.input_tokens,
            output_tokens=reply.output_tokens,
            cached_tokens=reply.cached_tokens,
            cache_write_tokens=reply.cache_write_tokens,
            cost=cost,
            seconds=answer.seconds,
            batch=answer.batch,
            tool_use=tool_use,
        )

    @property
    def intact(self) -> bool:
        """Whether the reply, if there is one, still matches its checksum."""
        if self.reply is None:
            return True
        return self.reply_check == _reply_checksum(self.reply, self.stop_reason, self.tool_use)

    def answer(self, call: int | None = None) -> Answer:
        """Return the stored answer. The call must have got a reply."""
        assert self.reply is not None
        tool_use = json.loads(self.tool_use) if self.tool_use else {}
        reply = Reply(
            self.reply,
            str(self.stop_reason),
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
            cached_tokens=self.cached_tokens,
            cache_write_tokens=self.cache_write_tokens,
            tool_calls=tuple(ToolCall(**call) for call in tool_use.get("calls", ())),
            native=tool_use.get("native"),
        )
        cost = None if self.cost is None else Decimal(self.cost)
        return Answer(reply, cost=cost, seconds=self.seconds, call=call, batch=self.batch)


class Call(NamedTuple):
    """A stored call. `Calls.prompt` and `Calls.model` read the texts that it points to."""

    id: int
    purpose: Purpose
    book: str
    day: IsoDay
    subjects: str
    """Its symbols, with spaces between them."""
    prompt_hash: str
    template_id: str
    template: int
    system: int
    user_and_inputs: int
    schema: int
    model: int
    key: str
    is_conversation: bool
    """It was never sent, and stands for all that an agent asked to reach its reply."""
    parent: int | None
    outcome: Outcome

    @property
    def stored_as(self) -> str:
        """The `Question.stored_as` that it had."""
        return self.key.rpartition("/")[2] if self.parent else self.prompt_hash


class Bill(NamedTuple):
    """What one call counts against a day's cap."""

    book: str
    cost: str | None
    """In dollars; None if it is not known."""
    is_unpriced: bool
    """It got no reply, and may have been billed beyond that cost."""


class Usage(NamedTuple):
    """A book's calls of one day."""

    day: IsoDay
    cost: Decimal | None
    """None if that of any reply is unknown."""
    unpriced_calls: int
    """How many got no reply and may have been billed all the same. `cost` leaves them out."""
    prompts: Counter[str]
    """On how many symbols they had each section. Format 1 did not record that, and is left out."""
    available: Counter[str]
    """For how many of those the section had something to show."""


_AT_EQUALS = methodcaller("partition", "=")
_HEAD = len(Call._fields) - 1
_COLUMNS = ", ".join(f"c.{column}" for column in (*Call._fields[:_HEAD], *Outcome._fields))


class Calls:
    """The queries on the `calls` table."""

    def __init__(self, database: Database) -> None:
        self._db = database
        self._shared = lru_cache(database.kept)
        self._latest: dict[str, tuple[object, int, str]] = {}
        """By column, the very object that the last call has stored there, with its id and hash."""
        self._samples: dict[int, Sample | None] = {}
        """By the id of a template, the prompt against which its next one is compressed."""

    def add(
        self, question: Question, purpose: Purpose, model: ModelRecord, *, reused: int = 0
    ) -> int:
        """Store a question as submitted, and return the id of its row.

        `reused` says where its reply comes from, if it is not paid for again.
        """
        db, prompt = self._db, question.prompt
        template, template_id = self._keep("template", prompt.template)
        return db.insert(
            "calls",
            key=question.key,
            purpose=purpose,
            book=question.book,
            day=str(question.day),
            subjects=" ".join(question.subjects),
            state="submitted",
            prompt_hash=prompt.messages.prompt_hash,
            template_id=template_id,
            template=template,
            system=self._keep("system", prompt.messages.system)[0],
            user_and_inputs=self._keep_user_and_inputs(question, template),
            schema=self._keep("schema", prompt.schema)[0],
            model=self._keep("model", model)[0],
            reused=reused,
            is_conversation=prompt.is_of_an_agent and not question.parent,
            parent=question.parent,
            missing=None if prompt.missing is None else " ".join(prompt.missing),
            states=None if prompt.states is None else json.dumps(prompt.states),
        )

    def finish(self, answer: Answer) -> None:
        """Store the answer in the row of its call, as answered or failed."""
        assert answer.call
        self._db.update(
            "calls",
            answer.call,
            state="answered" if answer.reply else "failed",
            error=answer.fault.reason if answer.fault else None,
            **Outcome.of(answer)._asdict(),
        )

    def close_interrupted(self) -> None:
        """Fail each call that a crash cut short, and give each of its symbols a faulted HOLD."""
        for call in list(self._select("state = 'submitted'")):
            if call.purpose == "run" and not call.parent:
                symbols = call.subjects.split()
                Decisions(self._db).add_fault(call.book, call.day, symbols, _INTERRUPTED, call.id)
            self.finish(Answer(fault=_INTERRUPTED, call=call.id))

    def answer_to(self, question: Question) -> Answer | None:
        """Return the book's recorded reply to a question of this `key` and schema, or None."""
        where = "key = ? AND book = ? AND state = 'answered'"
        for call in self._select(where, question.key, question.book):
            if call.schema == self._db.find(question.prompt.schema):
                return call.outcome.answer(call.id)
        return None

    def subjects_on(self, book: str, day: date) -> list[tuple[str, ...]]:
        """Return the symbols of each call that the book has made for a day, oldest first."""
        sql = f"SELECT subjects FROM calls WHERE day = ? AND book = ? AND {_OF_A_DECISION}"
        rows = self._db.rows(f"{sql} ORDER BY id", str(day), book)
        return [tuple(subjects.split()) for (subjects,) in rows]

    def system_text(self, book: str, day: IsoDay) -> str | None:
        """Return the system text of the book's last call for a day; None if it made none."""
        sql = f"SELECT system FROM calls WHERE day = ? AND book = ? AND {_OF_A_DECISION}"
        text_id = self._db.value(f"{sql} ORDER BY id DESC LIMIT 1", day, book)
        return text_id and str(self._shared(text_id))

    def blind_twins(self) -> list[str]:
        """Return the names under which the calls of a backtest's blind twins are stored."""
        sql = "SELECT DISTINCT book FROM calls WHERE book GLOB ? AND purpose != 'replay'"
        return [name for (name,) in self._db.rows(sql, f"{BLIND_TWIN} *")]

    def get(self, call: int) -> Call | None:
        """Return the call with this id, or None."""
        return next(self._select("id = ?", call), None)

    def with_reply(self) -> Iterator[Call]:
        """Yield every answered call, oldest first."""
        return self._select("reply IS NOT NULL AND NOT is_conversation ORDER BY id")

    def of_books(self) -> list[int]:
        """Return the ids of the calls that books have made. Replays are left out.

        An agent's conversation counts as one.
        """
        sql = f"SELECT id FROM calls WHERE {_OF_A_DECISION} ORDER BY id"
        return [call for (call,) in self._db.rows(sql)]

    def among(self, calls: Sequence[int]) -> Iterator[Call]:
        """Yield the calls with these ids, oldest first."""
        return self._select("id IN (SELECT value FROM json_each(?)) ORDER BY id", json.dumps(calls))

    def within(self, conversation: int) -> list[Call]:
        """Return the calls of an agent's conversation, in the order in which they were made."""
        return list(self._select("parent = ? ORDER BY id", conversation))

    def by_decision(self, wanted: Filter) -> dict[int, Call]:
        """Return the answered model call behind each matching decision, by the decision's id."""
        where, values = wanted.where("d")
        rows = self._db.each(
            f"SELECT d.id, {_COLUMNS} FROM decisions d JOIN calls c ON c.id = d.call"
            f" WHERE c.reply IS NOT NULL AND {OF_A_KNOWN_SYMBOL} AND {where} ORDER BY d.id",
            *values,
        )
        return {row[0]: _call_from_row(row[1:]) for row in rows}

    def prompt(self, call: Call) -> Prompt:
        """Return the call's prompt as it was sent. Raise `Damaged` if a text was altered."""
        body = self._db.kept(call.user_and_inputs)
        messages = Messages.from_stored(self._shared(call.system), body)
        return Prompt(messages, self._shared(call.template), body["inputs"], self.schema(call))

    def schema(self, call: Call) -> Mapping[str, Any]:
        """Return the JSON schema that the call asked its reply to follow."""
        schema: Mapping[str, Any] = self._shared(call.schema)
        return schema

    def model(self, call: Call) -> ModelRecord:
        """Return the name and the settings of the model that the call went to."""
        record: ModelRecord = self._shared(call.model)
        return record

    def billed_on(self, day: date) -> list[Bill]:
        """Return the bill of each call that was made for a day's decisions."""
        rows = self._db.rows(
            f"SELECT book, cost, {IS_UNPRICED} FROM calls"
            f" WHERE day = ? AND purpose != 'replay' AND {MAY_BE_BILLED} AND NOT reused"
            " AND NOT is_conversation",
            str(day),
        )
        return list(map(Bill._make, rows))

    def usage(self, book: str) -> Iterator[Usage]:
        """Yield, for each day, what the book's calls cost and which sections their prompts had.

        A journal of format 1 kept the replies of earlier backtests too, and those cost this one
        nothing.
        """
        paid = (
            f"coalesce(reply, cost) NOTNULL AND reused != {FROM_AN_EARLIER_ROW}"
            " AND NOT is_conversation AND (purpose = 'run' OR coalesce(missing, parent) NOTNULL"
            " OR id IN (SELECT call FROM decisions WHERE book = ?1 AND call NOTNULL))"
        )
        last_try = (
            "reply NOTNULL OR NOT EXISTS (SELECT 1 FROM calls WHERE key = c.key AND id > c.id)"
        )
        symbols = "length(subjects) - length(replace(subjects, ' ', '')) + 1"
        # Where only some of several symbols lack a section, `states` says which.
        lacking = (
            "iif(missing = '' OR states ISNULL OR subjects NOT LIKE '% %', missing, ("
            f"SELECT group_concat(key || '=' || (length(value) - length(replace(value, '{MISSING}',"
            " ''))), ' ') FROM json_each(states)))"
        )
        shown = f"template || ' ' || ({symbols}) || ' ' || {lacking}"
        # Grouped by more than the day, the rows would have to be sorted, which takes far longer.
        for day, prompts, costs, unpriced in self._db.each(
            f"SELECT day, group_concat({shown}) FILTER (WHERE {last_try}),"
            f" group_concat(coalesce(cost, 'NaN')) FILTER (WHERE {paid}),"
            f" count(*) FILTER (WHERE {IS_UNPRICED} AND NOT is_conversation)"
            " FROM calls c WHERE book = ?1 AND purpose != 'replay' GROUP BY day",
            book,
        ):
            cost = sum((Decimal(one) * count for one, count in _counted(costs)), Decimal(0))
            usage = Usage(day, None if cost.is_nan() else cost, unpriced, Counter(), Counter())
            for kind, count in _counted(prompts):
                template, symbols, *without = kind.split()
                missing = {name: int(n or symbols) for name, _, n in map(_AT_EQUALS, without)}
                record = self._shared(int(template))
                if not isinstance(record, Mapping) or record["sections"] is None:
                    raise self._db.damaged("a call points to another text than its template")
                for section in record["sections"]:
                    name = section["stamp"].rpartition("@")[0]
                    usage.prompts[name] += count * int(symbols)
                    usage.available[name] += count * (int(symbols) - missing.get(name, 0))
            yield usage

    def section_states(
        self, book: str, first: IsoDay
    ) -> Iterator[tuple[IsoDay, list[str], dict[str, str]]]:
        """Yield the day, symbols and `Prompt.states` of a book's answered calls, from `first` on.

        Formats 1 and 2 did not record the states, so their calls are left out.
        """
        decode = lru_cache(json.loads)
        for day, subjects, states in self._db.each(
            "SELECT day, subjects, states FROM calls WHERE book = ? AND day >= ? AND reply NOTNULL"
            " AND states NOTNULL AND purpose != 'replay' ORDER BY id",
            *(book, first),
        ):
            yield day, subjects.split(), decode(states)

    def last_asked(self, before: date, calls: int) -> dict[str, IsoDay]:
        """Return the last day before `before` on which each symbol had a call about it alone.

        Only the latest calls are searched, as many as `calls` says.
        """
        latest = (
            f"SELECT subjects, day FROM calls WHERE day < ? AND {_OF_A_DECISION}"
            " ORDER BY day DESC, id DESC LIMIT ?"
        )
        sql = f"SELECT subjects, max(day) FROM ({latest}) WHERE {HAS_ONE_SUBJECT} GROUP BY subjects"
        return dict(self._db.rows(sql, str(before), calls))

    def mean_output_tokens(self, model: ModelRecord) -> float | None:
        """Return the mean tokens of this model's one-symbol replies among the last 500 calls."""
        mean: float | None = self._db.value(
            "SELECT avg(output_tokens) FROM (SELECT * FROM calls ORDER BY id DESC LIMIT 500)"
            f" WHERE model = ? AND {HAS_ONE_SUBJECT} AND parent ISNULL AND NOT is_conversation",
            self._db.find(model),
        )
        return mean

    def wordings(self) -> dict[str, str]:
        """Return the hash of the text that each part of a prompt first had in this journal.

        A key is the part's kind and stamp, such as "section news@1".
        """
        return dict(self._db.rows("SELECT stamp, fingerprint FROM wordings"))

    def add_wordings(self, fingerprints: Mapping[str, str]) -> None:
        """Record these hashes of prompt parts' text, for each part that has none yet."""
        for stamp, fingerprint in fingerprints.items():
            self._db.execute("INSERT OR IGNORE INTO wordings VALUES (?, ?)", stamp, fingerprint)

    def _keep_user_and_inputs(self, question: Question, template: int) -> int:
        """Store what is a question's own, and return its id."""
        if question.packed:
            return self._db.keep_packed(question.packed)
        sample = self._samples.get(template)
        text_id, self._samples[template] = self._db.keep_like(question.user_and_inputs(), sample)
        return text_id

    def _keep(self, column: str, value: object) -> tuple[int, str]:
        """Store a value that many calls share, such as a schema, and return its id and its hash.

        The last one of each `column` is remembered, so that the same object is not hashed again.
        """
        if (latest := self._latest.get(column)) is None or latest[0] is not value:
            latest = self._latest[column] = value, self._db.keep(value), digest(value)
        return latest[1:]

    def _select(self, where: str, *parameters: object) -> Iterator[Call]:
        """Yield the calls that match an SQL condition."""
        rows = self._db.each(f"SELECT {_COLUMNS} FROM calls c WHERE {where}", *parameters)
        return map(_call_from_row, rows)


def _counted(listed: str | None) -> Iterable[tuple[str, int]]:
    """Return each value in a comma-separated list, with how often it occurs."""
    return Counter(listed.split(",") if listed else ()).items()


def _call_from_row(row: tuple[Any, ...]) -> Call:
    return Call._make((*row[:_HEAD], Outcome._make(row[_HEAD:])))


def _reply_checksum(text: str, stop_reason: str | None, tool_use: str | None) -> int:
    return zlib.crc32(f"{stop_reason}\0{text}{tool_use or ''}".encode())

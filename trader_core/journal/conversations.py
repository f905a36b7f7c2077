"""What agents leave beside their calls: their tools' results, and the size of their decisions."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from trader_core.journal.database import Database

CONVERSATIONS_MEASURED = 100


class ToolResult(NamedTuple):
    """What one use of a tool gave."""

    name: str
    arguments: str
    """A JSON object with sorted keys."""
    text: str
    key: str = ""
    """Names this use within the decision, so that a repeat can find it."""
    own_data: str | None = None
    """What the tool did by itself, such as "opens a connection"; None if it did no such thing."""
    section: Mapping[str, Any] | None = None
    """For a section, its `stamp` and `settings`, and its `facts` or `error`."""


class CallSize(NamedTuple):
    """The model and the tokens of one of an agent's calls. An unknown count is None."""

    model: str
    """The name of its [models] table."""
    input_tokens: int | None
    output_tokens: int | None


class DecisionSize(NamedTuple):
    """The calls that one of an agent's decisions has made."""

    symbols: int
    calls: Sequence[CallSize]
    is_whole: bool
    """False if a cap or a service ended it before the agent did."""


Measured = Sequence[DecisionSize]
"""An agent's latest decisions."""
CUT_SHORT = (
    *("spending_cap", "max_cost", "no_access", "no_tools"),
    *("timeout", "service_error", "interrupted"),
)
"""The faults of a conversation that would have gone on."""


class Conversations:
    """The queries on agents' conversations, other than those on single calls."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def add_result(self, conversation: int, result: ToolResult) -> None:
        """Store a tool's result under the row of its conversation."""
        self._db.insert("tool_results", parent=conversation, result=self._db.keep(result._asdict()))

    def results(self, conversation: int) -> list[ToolResult]:
        """Return a conversation's tool results in order. Raise `Damaged` if one was altered."""
        rows = self._db.rows(
            "SELECT result FROM tool_results WHERE parent = ? ORDER BY id", conversation
        )
        return [ToolResult(**self._db.kept(text)) for (text,) in rows]

    def earlier_results(self, book: str, key: str) -> dict[str, ToolResult]:
        """Return, by their keys, the tool results of the book's earlier tries at one question."""
        tries = self._db.rows("SELECT id FROM calls WHERE key = ? AND book = ?", key, book)
        return {result.key: result for (row,) in tries for result in self.results(row)}

    def measured(self, book: str, template_id: str) -> Measured:
        """Return the book's latest decisions with this template that have made a call."""
        rows = self._db.rows(
            "SELECT parent, subjects, whole.fault, model, input_tokens, output_tokens FROM calls"
            " JOIN (SELECT id, fault FROM calls WHERE is_conversation AND book = ?"
            " AND template_id = ? AND state != 'submitted' AND purpose != 'replay'"
            " ORDER BY id DESC LIMIT ?) whole ON parent = whole.id ORDER BY parent",
            *(book, template_id, CONVERSATIONS_MEASURED),
        )
        names = {model: self._db.kept(model)["name"] for model in {row[3] for row in rows}}
        return [
            DecisionSize(
                len(subjects.split()),
                [CallSize(names[row[3]], *row[4:]) for row in calls],
                fault not in CUT_SHORT,
            )
            for (_, subjects, fault), calls in groupby(rows, key=lambda row: row[:3])
        ]

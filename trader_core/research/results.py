"""What a journal holds, as DataFrames or as the records that the commands print."""

import json
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from trader_core.analysis.comparison import Scope
from trader_core.api.cycle import Problem
from trader_core.api.errors import InputError, suggest
from trader_core.common.clock import utc_now
from trader_core.common.json_text import dump
from trader_core.journal.decisions import Filter
from trader_core.journal.drafts import Draft
from trader_core.journal.file import reading, require_journal
from trader_core.journal.journal import Journal
from trader_core.report.health import unfinished_note
from trader_core.report.records import RECORDS, Kind, Row, check_filter, explain_decision
from trader_core.report.status import status
from trader_core.research import frames
from trader_core.research.arguments import (
    Day,
    Names,
    count_of,
    names_of,
    page_of,
    path_of,
    span_of,
    symbols_of,
)
from trader_core.research.publishing import report_of

if TYPE_CHECKING:
    from pandas import DataFrame


class Window(TypedDict, total=False):
    """Chooses books and days. What is left out matches everything."""

    books: Names | None
    first: Day | None
    last: Day | None


class Selection(Window, total=False):
    symbols: Names | None


class Results:
    """A journal of runs or of a backtest. Each call reads it as it is then, and changes nothing.

    In a DataFrame, money is a float, a day is a datetime, and what is unknown is missing.
    """

    def __init__(
        self, read: Callable[[], AbstractContextManager[Journal]], path: Path | None
    ) -> None:
        self._read = read
        self.path = path and path.absolute()
        """The journal's file; None for a backtest that was not saved."""

    def __repr__(self) -> str:
        with self._read() as journal:
            days = " from {} to {}".format(*span) if (span := journal.days.span()) else ""
        faults = sum(problem.fault for problem in self.problems)
        state = ", unfinished" * bool(self.unfinished) + f", {faults} fault(s)" * bool(faults)
        return f"<Results of {', '.join(self.books) or 'no books'}{days}{state}>"

    @property
    def books(self) -> list[str]:
        with self._read() as journal:
            return journal.books.names()

    def equity(self, **window: Unpack[Window]) -> "DataFrame":
        """Return the worth at each close, with a row for each day and a column for each book."""
        return self._by_book("equity", _filter(Window, window))

    def returns(self, **window: Unpack[Window]) -> "DataFrame":
        """Return each day's return after trading costs, laid out like `equity`.

        Value that was moved into a book is no return, and a book's first day has none.
        """
        return self._by_book("return", _filter(Window, window))

    def positions(self, **selection: Unpack[Selection]) -> "DataFrame":
        """Return a row for each book, day and symbol held, valued at its last close."""
        return self._frame("positions", **selection)

    def trades(self, **selection: Unpack[Selection]) -> "DataFrame":
        """Return a row for each fill."""
        return self._frame("trades", **selection)

    def round_trips(self, **selection: Unpack[Selection]) -> "DataFrame":
        """Return a row for each position that was closed in these days."""
        return self._frame("round-trips", **selection)

    def decisions(self, **selection: Unpack[Selection]) -> "DataFrame":
        """Return a row for each recorded decision, with what became of it."""
        return self._frame("decisions", **selection)

    def outlooks(self, **selection: Unpack[Selection]) -> "DataFrame":
        """Return a row for each outlook, whether a decision or a study gave it."""
        return self._frame("outlooks", **selection)

    def events(self, **selection: Unpack[Selection]) -> "DataFrame":
        """Return a row for each change of a book. Summed, they give its cash and its shares."""
        return self._frame("events", **selection)

    def compare(
        self, *, against: str | None = None, pool: bool = False, **window: Unpack[Window]
    ) -> "DataFrame":
        """Return the table of `trader compare`, with a row for each book and the benchmark.

        Its `attrs` hold `from`, `to`, `against`, `skill_pairs`, and the `notes` that qualify it.
        """
        return frames.comparison(self.report(against=against, pool=pool, detail=False, **window))

    def report(
        self,
        *,
        against: str | None = None,
        pool: bool = False,
        detail: bool = True,
        skill: bool = True,
        html: str | PathLike[str] | None = None,
        **window: Unpack[Window],
    ) -> dict[str, Any]:
        """Return what `trader compare --json` prints and, with `html`, write its page there.

        Without `detail` it leaves out where the books differ, and without `skill` their skill.
        Those are the slow parts.
        """
        wanted, page = _filter(Window, window), None if html is None else page_of(html)
        scope = Scope(wanted.books, against, wanted.first, wanted.last, pool)
        with self._read() as journal:
            return report_of(journal, scope, page, detail=detail, skill=skill)

    def records(
        self, kind: Kind, *, latest: int | None = None, **selection: Unpack[Selection]
    ) -> Iterator[dict[str, Any]]:
        """Yield exact records as a command's JSON has them, or only the `latest` of them."""
        if kind not in RECORDS:
            raise InputError(f"There are no records of {kind!r}. {suggest(str(kind), RECORDS)}")
        wanted = _filter(Window if kind == "equity" else Selection, selection)
        rows = self._rows(kind, wanted, None if latest is None else count_of("latest", latest))
        first = list(islice(rows, 1))  # A mistake is raised now, and not on first use.
        return map(RECORDS[kind].record, chain(first, rows))

    def why(self, decision: int) -> dict[str, Any]:
        """Return one decision, from its inputs to its fills, as `trader why --json` does."""
        with self._read() as journal:
            return explain_decision(journal, count_of("A decision's id", decision))

    def status(self) -> dict[str, Any]:
        """Return positions, stops, open orders and missed days, as `trader status --json` does."""
        with self._read() as journal:
            return dict(json.loads(dump(status(journal, utc_now()))))

    @property
    def problems(self) -> list[Problem]:
        """The faults and warnings of the backtest, or of the last run."""
        with self._read() as journal:
            return list(run.problems) if (run := journal.runs.last()) else []

    @property
    def size(self) -> int:
        """The books times the days times the symbols, by which a report's time grows."""
        with self._read() as journal:
            return (
                len(journal.books.names()) * len(journal.days.all()) * len(journal.days.symbols())
            )

    @property
    def unfinished(self) -> str | None:
        """For a backtest that was cut short, a sentence that says how far it got."""
        with self._read() as journal:
            return unfinished_note(journal)

    def _rows(self, kind: Kind, wanted: Filter, latest: int | None = None) -> Iterator[Row]:
        with self._read() as journal:
            rows = RECORDS[kind].rows(journal, check_filter(journal, wanted), latest)
            yield from deque(rows, latest) if latest else rows

    def _frame(self, kind: Kind, **selection: Unpack[Selection]) -> "DataFrame":
        return frames.of_rows(
            RECORDS[kind].columns, self._rows(kind, _filter(Selection, selection))
        )

    def _by_book(self, column: str, wanted: Filter) -> "DataFrame":
        """A return needs the day before, so the days are chosen last."""
        marks = frames.of_rows(
            RECORDS["equity"].columns, self._rows("equity", Filter(wanted.books))
        )
        before = marks.groupby("book")["equity"].shift()
        marks["return"] = (marks["equity"] - marks["transfer"]) / before - 1
        return frames.by_book(marks, column, wanted.first, wanted.last)


def open_journal(path: str | PathLike[str] = "trader.db") -> Results:
    """Open a journal for reading. It needs no config and no plugin."""
    require_journal(file := path_of(path))
    return Results(partial(reading, file.absolute()), file)


def results_of(draft: Draft) -> Results:
    """Return a backtest's results, which stay the same whatever replaces its file."""
    return Results(partial(_as_it_is, draft), draft.path if draft.published else None)


def _as_it_is(journal: Journal) -> AbstractContextManager[Journal]:
    return nullcontext(journal)


def _filter(allowed: type, given: Mapping[str, Any]) -> Filter:
    for name in given.keys() - allowed.__annotations__:
        raise InputError(
            f"{name!r} does not choose rows here. {suggest(name, allowed.__annotations__)}"
        )
    books, symbols = names_of("books", given.get("books")), symbols_of(given.get("symbols"))
    return Filter(books, symbols, *span_of(given.get("first"), given.get("last")))

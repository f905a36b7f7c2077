"""What a journal holds, as DataFrames or as the records that the commands print."""

import json
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from trader_core.analysis.comparison import Comparison, Scope
from trader_core.api.cycle import Problem
from trader_core.api.errors import InputError, suggest
from trader_core.common.files import replacing
from trader_core.common.json_text import dump
from trader_core.journal.decisions import Filter
from trader_core.journal.drafts import Draft
from trader_core.journal.file import reading, require_journal
from trader_core.journal.journal import Journal
from trader_core.report.comparison import details, summary, unfinished_note
from trader_core.report.records import RECORDS, Kind, Row, check_filter, explain_decision
from trader_core.report.status import status
from trader_core.research import frames
from trader_core.research.arguments import Day, Names, names_of, span_of, symbols_of

if TYPE_CHECKING:
    from pandas import DataFrame


class Window(TypedDict, total=False):
    """Chooses books and days. What is left out matches everything."""

    books: Names
    first: Day | None
    last: Day | None


class Selection(Window, total=False):
    symbols: Names


class Results:
    """A journal of runs or of a backtest. Each call reads it as it is then, and changes nothing.

    In a DataFrame, money is a float, a day is a datetime, and what is unknown is missing.
    """

    def __init__(
        self, read: Callable[[], AbstractContextManager[Journal]], path: Path | None
    ) -> None:
        self._read = read
        self.path = path
        """The journal's file; None for a backtest that was not saved."""

    def equity(self, **window: Unpack[Window]) -> "DataFrame":
        """Return the worth at each close, with a row for each day and a column for each book."""
        return frames.by_book(self._frame("equity", **window), "equity")

    def returns(self, **window: Unpack[Window]) -> "DataFrame":
        """Return each day's return after trading costs, laid out like `equity`.

        Value that was moved into a book is no return, and a book's first day has none.
        """
        first, _ = span_of(window.get("first"), window.get("last"))
        marks = self._frame("equity", books=window.get("books", ()), last=window.get("last"))
        before = marks.groupby("book")["equity"].shift()
        marks["return"] = (marks["equity"] - marks["transfer"]) / before - 1
        returns = frames.by_book(marks, "return")
        return returns[returns.index >= str(first)] if first else returns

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
        """Return a row for each decision that gave an outlook."""
        return self._frame("outlooks", **selection)

    def events(self, **selection: Unpack[Selection]) -> "DataFrame":
        """Return a row for each change of a book. Summed, they give its cash and its shares."""
        return self._frame("events", **selection)

    def compare(
        self, *, against: str | None = None, pool: bool = False, **window: Unpack[Window]
    ) -> "DataFrame":
        """Return the table of `trader compare`, with a row for each book and the benchmark.

        Its `attrs` hold `from`, `to`, `against`, and the `notes` that qualify it.
        """
        return frames.comparison(self.report(against=against, pool=pool, detail=False, **window))

    def report(
        self,
        *,
        against: str | None = None,
        pool: bool = False,
        detail: bool = True,
        html: str | PathLike[str] | None = None,
        **window: Unpack[Window],
    ) -> dict[str, Any]:
        """Return what `trader compare --json` prints and, with `html`, write its page there.

        Without `detail` it leaves out where the books differ, which is the slow part.
        """
        wanted, page = _filter(**window), None if html is None else Path(html)
        if page and page.exists() and page.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"{page} exists and is not a page. Name a file that ends in .html.")
        with self._read() as journal:
            comparison = Comparison(
                journal, Scope(wanted.books, against, wanted.first, wanted.last, pool)
            )
            report = summary(comparison) | (details(comparison) if detail or page else {})
            if page:
                from trader_core.report.page import render_page

                text = render_page(comparison, report)
                with replacing(page) as draft:
                    draft.write_text(text, encoding="utf-8")
        return report

    def records(
        self, kind: Kind, *, latest: int | None = None, **selection: Unpack[Selection]
    ) -> Iterator[dict[str, Any]]:
        """Yield exact records as a command's JSON has them, or only the `latest` of them."""
        if kind not in RECORDS:
            raise InputError(f"There are no records of {kind!r}. {suggest(str(kind), RECORDS)}")
        return map(RECORDS[kind].record, self._rows(kind, _filter(**selection), latest))

    def why(self, decision: int) -> dict[str, Any]:
        """Return one decision, from its inputs to its fills, as `trader why --json` does."""
        with self._read() as journal:
            return explain_decision(journal, int(decision))

    def status(self) -> dict[str, Any]:
        """Return positions, stops, open orders and missed days, as `trader status --json` does."""
        with self._read() as journal:
            return dict(json.loads(dump(status(journal, datetime.now(UTC)))))

    @property
    def problems(self) -> list[Problem]:
        """The faults and warnings of the backtest, or of the last run."""
        with self._read() as journal:
            return list(run.problems) if (run := journal.runs.last()) else []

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
        return frames.of_rows(RECORDS[kind].columns, self._rows(kind, _filter(**selection)))


def open_journal(path: str | PathLike[str] = "trader.db") -> Results:
    """Open a journal for reading. It needs no config and no plugin."""
    require_journal(file := Path(path))
    return Results(partial(reading, file if file.is_absolute() else Path.cwd() / file), file)


def results_of(draft: Draft) -> Results:
    """Return a backtest's results, which stay the same whatever replaces its file."""
    results = Results(lambda: nullcontext(draft), draft.path if draft.published else None)
    weakref.finalize(results, draft.close)
    return results


def _filter(
    books: Names = (), symbols: Names = (), first: Day | None = None, last: Day | None = None
) -> Filter:
    return Filter(names_of(books), symbols_of(symbols), *span_of(first, last))

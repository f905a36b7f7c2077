"""Printing. Text from feeds, models and users stays text in a terminal and a spreadsheet."""

import io
import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TextIO

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from trader_core.api.cycle import Problem
from trader_core.api.errors import InputError
from trader_core.api.fmt import one_line, printable
from trader_core.common.json_text import dump
from trader_core.common.progress import Tick
from trader_core.report.table import Sheet

_MOST_PROBLEMS = 20
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_WORD = re.compile(r"\w[\w.-]*", re.ASCII)


class Output:
    def __init__(self, stream: TextIO) -> None:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
        self._stream = stream
        self._console = Console(file=stream, markup=False, highlight=False, emoji=False)

    def json(self, value: object) -> None:
        print(json.dumps(json.loads(dump(value)), indent=2), file=self._stream, flush=True)

    def csv(self, columns: Sequence[str], records: Iterable[Mapping[str, object]]) -> None:
        """Print UTF-8, whatever the locale."""
        if isinstance(self._stream, io.TextIOWrapper):
            self._stream.reconfigure(encoding="utf-8", errors="replace")
        print(",".join(columns), file=self._stream)
        self._stream.writelines(
            ",".join([_cell(record.get(column)) for column in columns]) + "\n" for record in records
        )
        self._stream.flush()

    def raw(self, text: str = "") -> None:
        """Unwrapped, for what may be copied."""
        print(printable(text), file=self._stream, flush=True)

    def say(self, text: str = "", style: str = "") -> None:
        lines = Text(printable(text)).wrap(self._console, self._console.width)
        for line in lines:
            self._console.print(Text(line.plain.rstrip(), style))

    def heading(self, text: str) -> None:
        self.say()
        self.say(text, "bold")

    def items(self, texts: Iterable[str]) -> None:
        for text in texts:
            wrapped = Text(printable(text)).wrap(self._console, self._console.width - 2)
            self.say("- " + "\n  ".join(line.plain.rstrip() for line in wrapped))

    def sheet(self, sheet: Sheet) -> None:
        if not sheet.rows:
            return
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        table.show_header = any(sheet.header)
        for index, title in enumerate(sheet.header):
            cells = [title, *(row[index] for row in sheet.rows)]
            longest_word = max((len(word) for cell in cells for word in cell.split()), default=0)
            table.add_column(
                printable(title),
                justify="left" if index < sheet.labels else "right",
                overflow="fold",
                no_wrap=longest_word == max(map(len, cells)) <= 20,
            )
        for row in sheet.rows:
            table.add_row(*map(printable, row))
        if sheet.title:
            self.heading(sheet.title)
        self._console.print(table)
        if sheet.caption:
            self.say(sheet.caption, "dim")

    @contextmanager
    def progress(self, label: str, steps: int) -> Iterator[Tick]:
        if not steps or not sys.stderr.isatty():
            yield lambda: None
            return
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            yield partial(bar.advance, bar.add_task(label, total=steps))


def tell_problems(problems: Sequence[Problem]) -> bool:
    """On standard error, each cause once. True if any is a fault."""
    for problem in problems[:_MOST_PROBLEMS]:
        label = click.style("Fault:", "red") if problem.fault else click.style("Warning:", "yellow")
        click.echo(f"{label} {printable(str(problem))}", err=True)
    if more := len(problems[_MOST_PROBLEMS:]):
        click.echo(f"... and {more} more. `trader status --json` lists them all.", err=True)
    return any(problem.fault for problem in problems)


def confirm(question: str, *, yes: bool) -> None:
    try:
        agreed = yes or click.confirm(question, err=True)
    except click.Abort:
        click.echo(err=True)
        agreed = False
    if not agreed:
        raise InputError("Not confirmed, so nothing was done. --yes goes ahead without asking.")


def confirm_replacing(loss: str, *, yes: bool) -> None:
    click.echo(printable(loss), err=True)
    confirm("Replace it?", yes=yes)


def confirm_spending(estimates: Sequence[object], *, yes: bool) -> None:
    for estimate in estimates:
        click.echo(f"Estimate for {estimate}", err=True)
    confirm("Go ahead?", yes=yes)


def _cell(value: object) -> str:
    """Quote any text but a word or a number, and keep a spreadsheet from running it."""
    if not isinstance(value, str):
        return "" if value is None else str(value).lower()
    if _WORD.fullmatch(value) or _NUMBER.fullmatch(value):
        return value
    text = one_line(value).replace('"', '""')
    return f'"\'{text}"' if text.startswith(("=", "+", "-", "@")) else f'"{text}"'

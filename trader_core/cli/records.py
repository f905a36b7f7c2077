"""The commands `decisions`, `trades`, `export`, `why`, `prompt` and `verify`."""

from collections.abc import Iterator, Mapping
from datetime import date
from typing import TYPE_CHECKING, Any

import click

from trader_core.api import fmt
from trader_core.api.errors import InputError
from trader_core.api.strategy import is_an_agent
from trader_core.cli.app import App, command
from trader_core.cli.options import DATE, ID, SYMBOL, by_book_and_dates, by_symbol
from trader_core.common.clock import utc_now
from trader_core.prompt.template import Layout

if TYPE_CHECKING:
    from trader_core.report.records import Kind

_ROWS_IN_A_TERMINAL = 50
_EXPORTS = ["equity", "positions", "round-trips", "outlooks", "events", "trades", "decisions"]
_limit = click.option("--last", "limit", type=ID, metavar="N", help="The latest N; 50 in a table.")
_csv = click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")


@command("trader decisions --book claude --symbol AAPL\ntrader decisions --from 2025-03-01 --csv")
@by_book_and_dates
@by_symbol
@_limit
@_csv
def decisions(app: App, limit: int | None, as_csv: bool, **wanted: Any) -> None:
    """List what the books decided, and what became of it."""
    records = list(
        app.results.records(
            "decisions", latest=_record_limit(app, as_csv, limit), **_given_options(wanted)
        )
    )
    columns = {key: key.title() for key in ("date", "book", "symbol", "action", "outcome")}
    if any(record["outlook"] is not None for record in records):
        columns["outlook"] = "Outlook"
    header = ["ID", *columns.values(), "Reason"]
    lines = (
        [
            str(record["id"]),
            *(_decision_cell(record[key]) for key in columns),
            fmt.one_line(record["reason"], 90),
        ]
        for record in records
    )
    _show_records(
        app, as_csv, limit, "decisions", records, header=header, lines=lines, labels=len(header)
    )


def _decision_cell(value: str | float | None) -> str:
    """Return a cell of the table of decisions, with an outlook to three digits."""
    return f"{value:z.3g}" if isinstance(value, float) else fmt.text(value)


@command("trader trades --book turtle\ntrader trades --symbol MSFT --csv")
@by_book_and_dates
@by_symbol
@_limit
@_csv
def trades(app: App, limit: int | None, as_csv: bool, **wanted: Any) -> None:
    """List the fills."""
    records = list(
        app.results.records(
            "trades", latest=_record_limit(app, as_csv, limit), **_given_options(wanted)
        )
    )
    header = ["Date", "Book", "Symbol", "Side", "Shares", "Price", "Decision"]
    lines = (
        [
            *(record[key] for key in ("date", "book", "symbol")),
            "sell (stop)" if record["stop"] else record["side"],
            record["quantity"],
            fmt.price(record["price"]),
            fmt.text(record["decision"]),
        ]
        for record in records
    )
    _show_records(app, as_csv, limit, "trades", records, header=header, lines=lines, labels=4)


@command(
    """trader export equity
    trader export round-trips --book turtle --journal backtest.db"""
)
@click.argument("kind", type=click.Choice(_EXPORTS))
@by_book_and_dates
@by_symbol
def export(app: App, kind: "Kind", **wanted: Any) -> bool:
    """Print one of the journal's tables as CSV."""
    from trader_core.report.records import RECORDS

    if kind == "equity" and wanted["symbols"]:
        raise InputError("Equity is that of a whole book. Leave --symbol out, or export positions.")
    results = app.results
    if app.json:
        app.out.json(list(results.records(kind, **_given_options(wanted))))
    else:
        app.out.csv(list(RECORDS[kind].columns), results.records(kind, **_given_options(wanted)))
    if unfinished := results.unfinished:
        click.echo(f"Fault: {unfinished}", err=True)
    return bool(unfinished)


def _given_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that the user gave, without the empty ones."""
    return {name: value for name, value in options.items() if value}


def _record_limit(app: App, as_csv: bool, limit: int | None) -> int | None:
    """Return how many of the latest records to read. None means all, as for JSON and CSV."""
    if limit:
        return limit
    return None if app.json or as_csv else _ROWS_IN_A_TERMINAL


def _show_records(
    app: App,
    as_csv: bool,
    limit: int | None,
    kind: "Kind",
    records: list[dict[str, Any]],
    *,
    header: list[str],
    lines: Iterator[list[str]],
    labels: int,
) -> None:
    """Print records as JSON, as CSV, or as a table of `header` and `lines`.

    The table's first `labels` columns are text, and the rest are figures.
    """
    from trader_core.report.records import RECORDS
    from trader_core.report.tables import ReportTable

    if unfinished := app.results.unfinished:
        click.echo(f"Warning: {unfinished}", err=True)
    if app.json:
        app.out.json(records)
    elif as_csv:
        app.out.csv(list(RECORDS[kind].columns), records)
    elif not records:
        app.out.say("There are none.")
    else:
        cut = not limit and len(records) == _ROWS_IN_A_TERMINAL
        caption = f"The latest {len(records)}. --last N shows more; --csv and --json show all."
        app.out.table(ReportTable("", header, list(lines), labels, caption if cut else ""))


@command("trader why 1042\ntrader why 1042 --json")
@click.argument("decision", metavar="ID", type=ID)
def why(app: App, decision: int) -> None:
    """Show one decision, from its inputs to its fill."""
    from trader_core.report.stories import lines_of, texts_of
    from trader_core.report.tables import ReportTable

    story = app.results.why(decision)
    if app.json:
        app.out.json(story)
        return
    app.out.say(
        f"Decision {decision}: {story['book']} on {story['symbol']}, {story['date']}", "bold"
    )
    app.out.table(ReportTable("", ["", ""], list(lines_of(story)), labels=2))
    for title, text in texts_of(story):
        app.out.heading(title)
        app.out.raw(text)


@command("trader prompt AAPL\ntrader prompt AAPL --as-of 2025-03-14\ntrader prompt --sample")
@click.argument("symbol", type=SYMBOL, required=False)
@click.option("--as-of", type=DATE, help="As at that day's close.")
@click.option("--book", metavar="NAME", help="Whose prompt; by default the first LLM book's.")
@click.option("--sample", is_flag=True, help="Use each section's made-up facts, and fetch nothing.")
def prompt(
    app: App, symbol: str | None, as_of: date | None, book: str | None, sample: bool
) -> None:
    """Print a prompt, without asking a model or recording anything.

    A forecast's is that of the group with the symbol in it or, without one, of the day's first.
    """
    from trader_core.engine.preview import preview
    from trader_core.prompt.sections import sample_messages

    mistake = InputError("Name a symbol, or use --sample.")
    if sample and symbol:
        raise mistake
    if not sample and not symbol and not app.has_config:
        raise mistake
    if sample and not app.has_config:
        template = app.registry.default_template()
    else:
        app.builder.check()
        book = book or app.builder.first_model_book()
        template = app.builder.template(book)
        if not (sample or symbol) and template.layout is Layout.ONE_SYMBOL:
            raise mistake
    if book and not sample:
        built, notes = preview(
            app.builder.for_prompt(book, symbol),
            template,
            symbol,
            app.journal,
            as_of,
            utc_now(),
        )
        messages = built.messages
        if app.builder.tables.discovery and template.layout is not Layout.ONE_SYMBOL:
            notes.append("No screener was asked, so a run's prompt may have other symbols.")
        for note in notes:
            click.echo(f"Warning: {fmt.printable(note)}", err=True)
    else:
        messages = sample_messages(template, 2 if template.layout is Layout.FORECAST else 1)
    if is_an_agent(template.strategy):
        note = "This book is an agent. It is given this prompt, and words its own calls."
        click.echo(f"{note} `trader why` shows those.", err=True)
    stamps = {"prompt_hash": messages.prompt_hash, "template_id": template.id}
    if app.json:
        app.out.json({"system": messages.system, "user": messages.user, **stamps})
    else:
        footer = "\n".join(f"{name}: {value}" for name, value in stamps.items())
        app.out.raw(f"{messages.system}\n\n{messages.user}\n\n{footer}")


@command("trader verify\ntrader verify --journal backtest.db --json")
def verify(app: App) -> bool:
    """Rebuild every stored prompt, and check it against its hash."""
    from trader_core.journal.file import reading
    from trader_core.replay.verify import verify_journal

    with reading(app.journal) as journal:
        report = verify_journal(journal, app.registry, app.out.progress)
    if app.json:
        app.out.json(report)
    else:
        count = report.get("rebuilt_in_part")
        in_part = f" ({count:,} with stored text where a plugin has a new version)" if count else ""
        gone = (
            " (a plugin is gone, or an agent cannot be run again)" if report["stored_only"] else ""
        )
        app.out.say(
            f"Rebuilt: {report['rebuilt']:,}{in_part}\n"
            f"Stored only: {report['stored_only']:,}{gone}\n"
            f"Mismatched: {report['mismatched']:,}"
        )
        app.out.items(
            f"Decision {fmt.text(row['id'])} ({row['book']}, {row['symbol']}, "
            f"{row['date']}): {row['cause']}."
            for row in report["mismatches"][:20]
        )
    return bool(report["mismatched"])

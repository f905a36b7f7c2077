"""`trader prompt`: the prompt that a run would send, with no call and no record."""

from datetime import date, datetime
from pathlib import Path

from trader_core.api.errors import InputError
from trader_core.api.strategy import ModelStrategy
from trader_core.books.book import Book
from trader_core.books.limits import Gate
from trader_core.config.build import Setup
from trader_core.config.registry import Registry
from trader_core.deciders.llm.prompts import Briefing
from trader_core.engine.market_data import history_start, probe_sources
from trader_core.engine.opening import find_day
from trader_core.execution.simulated import Simulator
from trader_core.journal.books import load_books
from trader_core.journal.store import peeking
from trader_core.market.feeds import DayFeeds
from trader_core.market.snapshot import Snapshot
from trader_core.prompt.sections import Gatherer, Prompt
from trader_core.prompt.template import Slot, Template


def first_model_book(setup: Setup) -> str:
    for name in setup.book_names:
        if isinstance(setup.strategy(name), ModelStrategy):
            return name
    raise InputError('No book asks a model. Add one with strategy = "llm" to see its prompt.')


def default_template(registry: Registry) -> Template:
    """That of an LLM book with no settings, for when there is no config."""
    kind = registry.find("strategy", "llm")
    strategy = kind(kind.Config(model=""))
    return Template(
        strategy, [Slot(registry.find("section", s)()) for s in strategy.config.sections]
    )


def preview(
    setup: Setup, path: Path, name: str, symbol: str, as_of_day: date | None, now: datetime
) -> tuple[Prompt, list[str]]:
    """The prompt, and notes on what it could not show."""
    template, benchmark, notes = setup.template(name), setup.tables.universe.benchmark, []
    with peeking(path) as journal:
        calendar, as_of = find_day(setup, journal, as_of_day, now)
        day, book = as_of.day, load_books(journal).get(name, Book())
        if book.mark and book.mark.day > day:
            notes.append(
                f"{name} has moved past {day}, so it is shown as a new book. See `trader why`."
            )
            book = Book()
        first = book.mark.day if book.mark else day
        wanted = {symbol, *filter(None, [benchmark])}
        symbols = sorted({*wanted, *book.positions, *book.buys})
        loader = setup.bar_loader(write_cache=False)
        loaded = loader.load(symbols, history_start(first, [template.strategy]), day)
        loaded.refuse_bad_input(wanted)
        if failure := loaded.failures.get(symbol):
            raise InputError(f"{symbol}: {failure.message}")
        snapshot = Snapshot(calendar.between(first, day), symbols, loaded.prices)
        if snapshot.row(symbol, day) is None:
            last = snapshot.last_bar(symbol, day)
            hint = f"Try --as-of {last}, the day of its last one." if last else "Try a later day."
            raise InputError(f"{symbol} has no bar for {day}. {hint}")
        probe_sources(setup, as_of)
        simulator = Simulator(book, snapshot.column, setup.costs)
        for session in snapshot.days:
            simulator.trade(snapshot.session(session))
        closed = "halted" if journal.get("halted") else None
        gate = Gate(setup.limits(name), day, calendar.number, [symbol], closed)
        briefing = Briefing(snapshot, DayFeeds(setup.sources, as_of), benchmark, Gatherer())
        [(prompt, blocks)] = briefing.prompts(journal, template, name, book, gate, [symbol])
    notes += [f"Section {key}: {block.error}" for key, block in blocks.items() if block.failed]
    return prompt, notes

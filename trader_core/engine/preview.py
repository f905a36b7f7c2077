"""`trader prompt` gives the engine one turn, on a copy of the journal, and asks no model."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path

from trader_core.api.errors import InputError
from trader_core.books.sizing import Proposal
from trader_core.common.problems import Problems
from trader_core.common.progress import silently
from trader_core.config.setup import Setup
from trader_core.deciders.by_symbol import SymbolDecider
from trader_core.deciders.decider import BookDay
from trader_core.deciders.prompts import (
    Blocks,
    gather_blocks,
    missing_section,
    past_decisions,
    prompts_from,
)
from trader_core.engine.book_manager import BookManager
from trader_core.engine.changes import command_time, halt_began
from trader_core.engine.day import Engine, Turn
from trader_core.engine.decision_log import SparseLog
from trader_core.engine.market_data import (
    MarketData,
    find_day,
    first_unsettled_day,
    load_bars,
    probe_sources,
    window_of,
)
from trader_core.execution.listed_actions import ListedActions
from trader_core.gateway.gateway import Gateway
from trader_core.journal.drafts import rehearsing
from trader_core.journal.journal import Journal
from trader_core.journal.replies import ReplyStore, dry_run_scope
from trader_core.market.feeds import DayFeeds
from trader_core.prompt.groups import groups_of, groups_to_keep
from trader_core.prompt.sections import Gatherer
from trader_core.prompt.template import Layout, Prompt, Template


class _Previewer(SymbolDecider):
    """Builds the prompt that a symbol is in, or else the day's first, and proposes nothing."""

    def __init__(
        self,
        setup: Setup,
        template: Template,
        symbol: str | None,
        journal: Journal,
        notes: list[str],
    ) -> None:
        super().__init__(setup.books[0])
        self._symbol = symbol
        self._template = template
        self._journal = journal
        self._reply_store = setup.reply_store
        self._notes = notes
        self.prompt: Prompt | None = None
        self.has_had_its_turn = False

    def propose(self, day: BookDay) -> list[Proposal]:
        """Keep the day's prompt in `prompt`, and note each section that has failed."""
        self.has_had_its_turn = True
        past = past_decisions(day, self._subjects(day), self._journal)
        gathered = gather_blocks(self._template, day, past, Gatherer())
        shown = self._without_the_unasked(gathered)
        self.prompt = next(iter(prompts_from(self._template, day, shown)), None)
        failed = ((name, b) for own in gathered.values() for name, b in own.items() if b.failed)
        self._notes += dict.fromkeys(f"Section {name}: {block.error}" for name, block in failed)
        return []

    def _subjects(self, day: BookDay) -> Sequence[str]:
        """Return the symbols of the prompt to show."""
        if size := self._template.group_size:
            return self._group(day, size)
        if self._template.layout is Layout.PORTFOLIO:
            return day.priced_symbols()
        assert self._symbol
        return [self._symbol]

    def _group(self, day: BookDay, size: int) -> Sequence[str]:
        """Return the forecast's group as a run makes it. A symbol that is in none is alone."""
        symbols, today = self.symbols_to_advise(day), day.market.day
        scope = dry_run_scope(self._journal.path)
        with ReplyStore(self._reply_store, scope, keep=False, on_error=self._notes.append) as store:
            stored = Gateway("run", self._journal, store, {}).stored_groups(day.name, today, size)
        for group in groups_of(symbols, today, size, groups_to_keep(day.name, symbols, stored)):
            if self._symbol is None or self._symbol in group:
                return group
        if self._symbol is None:
            return []
        self._notes.append(f"A run would not ask about {self._symbol}, so it is shown alone.")
        return [self._symbol]

    def _without_the_unasked(self, gathered: Blocks) -> Blocks:
        """Leave out each symbol that lacks a required section, as a run does, and note it.

        If that is all of them, they stay, so that there is something to show.
        """
        whole = {}
        for symbol, blocks in gathered.items():
            if fault := missing_section(self._template, blocks):
                self._notes.append(f"A run would not ask about {symbol}. {fault.reason}")
            else:
                whole[symbol] = blocks
        return whole or gathered


def preview(
    setup: Setup,
    template: Template,
    symbol: str | None,
    path: Path,
    as_of_day: date | None,
    now: datetime,
) -> tuple[Prompt, list[str]]:
    """Return the prompt that a run would send about `symbol`, and notes on what it could not show.

    Without a symbol, that is a portfolio's prompt or a forecast's first.
    The setup has one book. `path` is the journal, which is not changed.
    """
    market, name = setup.market, setup.books[0].name
    with rehearsing(path) as journal:
        span = journal.days.span()
        notes: list[str] = []
        calendar, as_of = find_day(market.calendar, market.feed.delay, span or (), as_of_day, now)
        day = as_of.day
        book = journal.books.load().get(name)
        if book and book.mark and book.mark.day > day:
            notes.append(
                f"{name} has moved past {day}, so it is shown as a new book. See `trader why`."
            )
            book = None
            journal.header = replace(journal.header, live=None)  # So that it opens, if it is live.
        stored = {name: book} if book else {}
        first = first_unsettled_day(stored.values(), span if book else None, day)
        held = [*book.positions, *book.buys] if book else []
        window = window_of(calendar, (first, day), setup.warmup, now, held)
        loaded = load_bars(setup, held, window, silently)
        if symbol and (failure := loaded.failures.get(symbol)):
            raise InputError(f"{symbol}: {failure.message}")
        data = MarketData(market, calendar, (first, day), loaded, market.symbols, journal=journal)
        if symbol:
            _require_a_bar(data, symbol, day)
            if data.dated and symbol not in held and not data.dated.may_fill(symbol, day):
                notes.append(f"{symbol} is no member on {day}, so a run would not ask about it.")
        probe_sources(market, as_of)

        previewer = _Previewer(setup, template, symbol, journal, notes)
        manager = BookManager(setup, journal, data, {name: previewer})
        listing = ListedActions(data.snapshot, calendar, window.start, lambda notice: None)
        present = command_time(journal, as_of, now)
        manager.resume(stored, listing, halt_began(journal, present), present.timestamp())
        turn = Turn(data.snapshot.days, data.view(DayFeeds(market.sources, as_of)))
        problems = Problems()
        Engine(setup, journal, calendar, manager, SparseLog(), problems).run([turn])
    if previewer.prompt is None:
        cause = f"{name} does not decide on {day}. Name a day of its schedule with --as-of."
        if previewer.has_had_its_turn:
            cause = f"{name} has no symbol to ask about on {day}. Name another day with --as-of."
        raise InputError(str(next(iter(problems.listed()), cause)))
    return previewer.prompt, notes


def _require_a_bar(data: MarketData, symbol: str, day: date) -> None:
    """Raise `InputError`, with a day to try, if the symbol has no close on this one."""
    if not data.at_close(day).close(symbol) > 0:
        last = data.snapshot.last_bar(symbol, day)
        hint = f"Try --as-of {last}, the day of its last one." if last else "Try a later day."
        raise InputError(f"{symbol} has no bar for {day}. {hint}")

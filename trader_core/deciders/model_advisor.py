"""Gets a book's advice from a model: builds its prompts, asks the gateway, reads the replies."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from concurrent.futures import Future, wait
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any

from trader_core.agents.runner import AgentRunner, likely_calls
from trader_core.common.deadlines import in_background, within
from trader_core.common.json_text import digest
from trader_core.common.problems import FatalError, Problems
from trader_core.common.progress import Progress, silently
from trader_core.config.code import code_fingerprint
from trader_core.config.setup import Endpoint, ModelBookSetup, Setup
from trader_core.deciders.agent_data import DayData
from trader_core.deciders.decider import Advice, BookDay, Decider
from trader_core.deciders.prebuilt import Built, Prebuilt
from trader_core.deciders.prompts import (
    PastDecisions,
    gather_blocks,
    missing_section,
    past_decisions,
    prompts_from,
)
from trader_core.deciders.wording import WordingCheck
from trader_core.gateway.budget import Subjects
from trader_core.gateway.gateway import Gateway
from trader_core.journal.calls import Answer, Question
from trader_core.journal.journal import Journal
from trader_core.prompt.groups import groups_of, groups_to_keep
from trader_core.prompt.reply import ParsedReply, parse_reply, subjects_of
from trader_core.prompt.sections import (
    Block,
    Gatherer,
)
from trader_core.prompt.template import Layout, Prompt

_PLANNING_SECONDS = 30


class ModelAdvisors:
    """The advisors of the books that ask a model in one command, and what they share."""

    def __init__(
        self,
        gateway: Gateway,
        journal: Journal,
        setup: Setup,
        problems: Problems,
        progress: Progress = silently,
    ) -> None:
        self.gateway = gateway
        self.journal = journal
        self.problems = problems
        self.progress = progress
        self.gatherer = Gatherer()
        """The day's blocks, which all books share. Only one book may gather at a time."""
        self.building: list[Future[Any]] = []
        """The questions that are being built ahead of their books' turns."""
        self.served_first = {book.name for book in setup.sources_of(setup.live)}
        """The live book's sources, whose calls go first where the cap is short."""
        self._budget = setup.budget
        self.prebuilt = Prebuilt()
        """The questions that `build_before_their_day` has built."""
        self._advisors: dict[str, ModelAdvisor] = {}

    def add(self, book: ModelBookSetup) -> "ModelAdvisor":
        """Return a new advisor for the book."""
        self._advisors[book.name] = ModelAdvisor(book, self)
        return self._advisors[book.name]

    def build_before_their_day(self, due: Sequence[tuple[Decider, BookDay]]) -> None:
        """Build these forecasts' questions of one day, and keep them in `prebuilt` for that day.

        A book whose questions cannot be built is passed over. It fails, and says why, in its turn.
        """
        self.gatherer = Gatherer()
        for decider, day in due:
            try:
                built = self._advisors[day.name].open_day(decider, day).build()
            except FatalError:
                raise
            except (Exception, SystemExit):
                continue
            self.prebuilt.put(day.name, day.market.day, built)

    def open_day(self, due: Sequence[tuple[Decider, BookDay]]) -> None:
        """Tell the gateway which books may call a model today, so that it shares out the budget.

        `due` has the decider and the day of each book that decides today. This runs no plugin.
        """
        asking = [(decider, day) for decider, day in due if day.name in self._advisors]
        if not asking:
            return
        self.gatherer = Gatherer()
        books = [self._advisors[day.name].open_day(decider, day) for decider, day in asking]
        symbols = max(len(day.market.universe) for _, day in asking)
        self.gateway.open_day(asking[0][1].market.day, books, self._budget, symbols)


class ModelAdvisor:
    """Advises one book with its model's replies."""

    def __init__(self, book: ModelBookSetup, shared: ModelAdvisors) -> None:
        self._book = book
        self._shared = shared
        self._wording = WordingCheck(book.template, shared.journal)
        self._today: _DayQuestions | None = None
        self._agent = None
        if book.is_an_agent:
            strategy = book.template.strategy
            code = code_fingerprint(type(strategy))
            self._agent = AgentRunner(
                shared.gateway, strategy, book.endpoints, book.timeout_seconds, code
            )

    def open_day(self, decider: Decider, day: BookDay) -> "_DayQuestions":
        """Return the book's questions of the day, which are not built until they are needed."""
        symbols = partial(decider.symbols_to_advise, day)
        self._today = _DayQuestions(self._book, day, symbols, self._wording, self._shared)
        return self._today

    def advise(self, day: BookDay) -> Advice:
        """Return the model's decision on each symbol that the decider wants advice on.

        Where no question can be put, or it gets no sound reply, that is a faulted HOLD.
        """
        assert self._today
        shared, endpoint = self._shared, self._book.endpoint
        questions, faults = self._today.build()
        with shared.progress(f"Asking {endpoint.name}", len(questions)) as tick:
            if self._agent:
                data = [DayData(self._book, day, shared.journal, shared.problems)] * len(questions)
                answers = self._agent.ask(questions, data, self._today.calls_each, tick)
            else:
                answers = shared.gateway.ask(endpoint, questions, tick)

        decisions, calls = {}, {}
        for question, answer in zip(questions, answers, strict=True):
            parsed = read_answer(question.prompt, answer)
            for symbol in dict.fromkeys([*question.subjects, *parsed.entries]):
                decisions[symbol] = parsed.about(symbol)
                calls[symbol] = answer.call
        if nameless := decisions.pop("", None):
            shared.problems.fault(str(nameless.fault), nameless.reason, day.name)
        return Advice(decisions | faults, calls | dict.fromkeys(faults))


class _DayQuestions:
    """Builds one book's questions of one day. It is the gateway's `BookQuestions`."""

    def __init__(
        self,
        book: ModelBookSetup,
        day: BookDay,
        symbols: Callable[[], Sequence[str]],
        wording: WordingCheck,
        shared: ModelAdvisors,
    ) -> None:
        self.book = book.name
        self.endpoint = book.endpoint
        self._template = book.template
        self._day = day
        self._symbols = symbols
        self._wording = wording
        self._shared = shared
        self._all_symbols = {*day.market.universe, *day.book.positions}
        # A portfolio's one call covers its holdings, whether it has any yet or not.
        all_first = book.template.layout is Layout.PORTFOLIO or book.name in shared.served_first
        self.served_first: Set[str] = self._all_symbols if all_first else set(day.book.positions)
        size = book.template.group_size
        self.in_groups = size is not None
        self._stored = shared.gateway.stored_groups(day.name, day.market.day, size) if size else {}
        self._ahead: Future[Sequence[Question]] | None = None
        self._built_ahead: Built | None = None
        self.calls_each = 1
        self.dearest = max(book.endpoints, key=_price_of_a_usual_call)
        if book.is_an_agent:
            measured = shared.journal.conversations.measured(book.name, book.template.id)
            self.calls_each = min(likely_calls(measured), book.strategy.config.max_calls)
            self._ahead = Future()  # Only the agent knows its calls, so none can be sent ahead.
            self._ahead.set_result([])

    def possible(self) -> Sequence[Subjects]:
        """Return the symbols of each call that it might make: all with a bar, not yet decided."""
        undecided = self._day.undecided(self._all_symbols)
        return self._as_calls(sorted(filter(self._day.market.has_bar, undecided)))

    def planned(self) -> Sequence[Subjects]:
        """Return the symbols of each call that it will make; none if planning fails or hangs."""

        def plan() -> Sequence[str]:
            self._template.instructions()
            self._template.reply_schema()
            return [] if self._wording.fault() else self._symbols()

        try:
            return self._as_calls(within(_PLANNING_SECONDS, plan))
        except FatalError:
            raise
        except Exception:
            return []  # It fails again, and says why, in its own turn.

    def build_ahead(self) -> Future[Sequence[Question]]:
        """Build the questions on another thread, before the book's turn.

        After an error the future gives none, and the error comes up again in that turn.
        """
        if self._ahead is None:
            past = self._past(self._all_symbols)
            self._ahead = in_background(partial(self._build_quietly, past))
            self._shared.building.append(self._ahead)
        return self._ahead

    def build(self) -> Built:
        """Return the questions in the book's turn, building them unless that was done ahead."""
        if built := self._shared.prebuilt.get(self.book, self._day.market.day):
            return built
        wait(self._shared.building)
        self._shared.building.clear()
        symbols = self._symbols()
        self._wording.record()
        if self._built_ahead:
            return self._built_ahead
        return self._build(self._past(symbols))

    def _past(self, symbols: Iterable[str]) -> PastDecisions:
        """Return the book's latest decisions on each symbol. A forecast's prompt shows none."""
        if self.in_groups:
            return dict.fromkeys(symbols, ())
        return past_decisions(self._day, symbols, self._shared.journal)

    def _as_calls(self, symbols: Sequence[str]) -> list[Subjects]:
        """Group the symbols into calls: one for each, one for a portfolio, or a forecast's."""
        if size := self._template.group_size:
            kept = groups_to_keep(self.book, symbols, self._stored)
            return groups_of(symbols, self._day.market.day, size, kept)
        if symbols and self._template.layout is Layout.PORTFOLIO:
            return [tuple(symbols)]
        return [(symbol,) for symbol in symbols]

    def _build_quietly(self, past: PastDecisions) -> Sequence[Question]:
        """Build and keep the questions, or return none after an error. This reads no journal."""
        with suppress(Exception):
            symbols = within(_PLANNING_SECONDS, self._symbols)
            self._built_ahead = self._build({symbol: past[symbol] for symbol in symbols})
            return self._built_ahead.questions
        return []

    def _build(self, past: PastDecisions) -> Built:
        """Run the sections for the symbols in `past`, and return their questions and faults.

        A symbol gets a fault and no question if it lacks a required section. All do if some wording
        has changed without a new version.
        """
        day, template = self._day, self._template
        if fault := self._wording.fault():
            return Built([], dict.fromkeys(past, fault))
        gathered = gather_blocks(template, day, past, self._shared.gatherer)
        faults = {}
        for symbol, blocks in gathered.items():
            self._warn_of_failures(symbol, blocks)
            if fault := missing_section(template, blocks):
                faults[symbol] = fault
        whole = {symbol: blocks for symbol, blocks in gathered.items() if symbol not in faults}
        prompts = prompts_from(template, day, whole, self._as_calls(list(past)))
        return Built(list(map(self._question, prompts)), faults)

    def _question(self, prompt: Prompt) -> Question:
        """Return a prompt as this book's question of the day."""
        subjects, today = subjects_of(prompt), self._day.market.day
        about = f"group {digest(subjects)}" if self.in_groups else prompt.inputs["symbol"]
        return Question(
            key=f"{self.book}/{today}/{about}",
            book=self.book,
            day=today,
            subjects=subjects,
            prompt=prompt,
            group_size=self._template.group_size,
        )

    def _warn_of_failures(self, symbol: str, blocks: Mapping[str, Block]) -> None:
        """Warn of each feed and each section that has failed for a symbol."""
        problems = self._shared.problems
        for failure in self._day.market.feeds.of(symbol).failures:
            problems.warn("feed_failed", failure, symbol=symbol)
        for name, block in blocks.items():
            if block.failed:
                problems.warn("section_failed", f"Section {name}: {block.error}", symbol=symbol)


def read_answer(prompt: Prompt, answer: Answer) -> ParsedReply:
    """Return the decisions in an answer's reply or, if it has none, its fault."""
    if answer.reply:
        return parse_reply(prompt, answer.reply)
    assert answer.fault
    return ParsedReply(answer.fault)


def _price_of_a_usual_call(endpoint: Endpoint) -> Decimal:
    """Return the cost of 1,000 tokens in and 200 out, by which to rank models; 0 if unknown."""
    return endpoint.price.of(1000, 200) if endpoint.price else Decimal(0)

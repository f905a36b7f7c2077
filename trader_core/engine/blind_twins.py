"""Tests whether a model remembers past days, by asking its blind twin about them.

The twin gets the symbols and the date, and no blocks. So any skill that it shows is memory, or
hindsight in the instructions. Its calls are recorded like any others, under a name that no book can
have.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from itertools import groupby
from statistics import fmean

import numpy as np

from trader_core.analysis.memory import SHORTEST_RECALL, memory_test_of
from trader_core.analysis.power import sessions_for_a_verdict
from trader_core.analysis.prices import RecordedPrices
from trader_core.analysis.scored_market import ScoredMarket
from trader_core.analysis.scoring import FEWEST_SYMBOLS
from trader_core.analysis.tries import Look
from trader_core.api.bars import Series
from trader_core.api.decision import Decision
from trader_core.common.json_text import digest
from trader_core.common.problems import FatalError
from trader_core.common.progress import Progress
from trader_core.common.views import standing
from trader_core.config.setup import Endpoint
from trader_core.deciders.model_advisor import read_answer
from trader_core.gateway.ahead import AheadOfTurn
from trader_core.gateway.batches import BatchDesk
from trader_core.gateway.estimates import Confirm, Estimate, Estimates, estimate, require_consent
from trader_core.gateway.gateway import LEFT_FOR_A_REPEAT, Gateway
from trader_core.journal.calls import BLIND_TWIN, Answer, Question
from trader_core.journal.hindsight import MemoryTest
from trader_core.journal.journal import Journal
from trader_core.prompt.blind_twin import blind_prompts
from trader_core.prompt.reply import subjects_of
from trader_core.prompt.size import estimated_tokens, reply_tokens
from trader_core.prompt.template import Template


@dataclass(frozen=True, slots=True, eq=False)
class Twin:
    """A blind twin, with the days and symbols that it is asked about."""

    name: str
    """Twins with one model and one task have one name, and so share the replies that they can."""
    endpoint: Endpoint
    template: Template
    weekly: bool
    symbols: Mapping[date, Collection[str]]
    books: list[str] = field(default_factory=list)
    """The books that share it."""


class BlindTwins:
    """Plans and asks the blind twins of one command. Their calls are outside the daily cap."""

    def __init__(self, journal: Journal, gateway: Gateway, confirm: Confirm, look: Look) -> None:
        """`gateway` is for the twins alone, so that nothing which stops them stops a book."""
        self._journal = journal
        self._gateway = gateway
        self._confirm = confirm
        self._look = look
        self._agreed: set[str] = set()
        """The keys of the questions that the user has agreed to pay for."""
        self.is_declined = False
        """Set it to make no new call. Stored replies still give a result."""
        self._new: set[str] = set()
        """The keys of the questions that had no stored reply."""
        self.paid_for: dict[str, Answer] = {}
        """The replies to those, by key."""
        self._twins: dict[tuple[str, str], Twin] = {}

    def add(
        self,
        book: str,
        endpoint: Endpoint,
        template: Template,
        sessions: Sequence[date],
        symbols: Mapping[date, Collection[str]],
        *,
        weekly: bool,
    ) -> None:
        """Plan a book's twin, unless its model is a stand-in or the days could give no verdict.

        `symbols` has those of each day on which the book decides, which are among `sessions`.
        """
        cutoff = endpoint.model.knowledge_cutoff() or date.max
        after = {day: of_the_day for day, of_the_day in symbols.items() if day > cutoff}
        if (
            endpoint.model.stand_in
            or sum(day > cutoff for day in sessions) < sessions_for_a_verdict()
            or max(map(len, after.values()), default=0) < FEWEST_SYMBOLS
        ):
            return
        name = f"{BLIND_TWIN} {digest([endpoint.identity, template.id])[:8]}"
        asked = digest([weekly, *([str(day), *sorted(some)] for day, some in after.items())])
        twin = Twin(name, endpoint, template, weekly, after)
        self._twins.setdefault((name, asked), twin).books.append(book)

    def confirm(self, estimates: Estimates) -> bool:
        """Ask for consent to these calls, and with them to any of the twins that still lack it."""
        of_twins, keys = self._estimates()
        estimates += of_twins
        is_allowed = self._confirm(estimates)
        if is_allowed:
            self._agreed |= keys
        return is_allowed

    def _require_consent(self) -> None:
        """Ask for consent to any of the twins' calls that lack it. Raise if that is refused."""
        estimates, keys = self._estimates()
        if estimates:
            require_consent(self._confirm, estimates)
            self._agreed |= keys

    def _estimates(self) -> tuple[list[Estimate], set[str]]:
        """Return an estimate for each twin whose new calls lack consent, and those calls' keys."""
        estimates = []
        keys: set[str] = set()
        for twin in () if self.is_declined else self._twins.values():
            sizes = []
            for endpoint, question in self._unanswered([twin]):
                is_covered = question.key in keys or question.key in self._agreed
                if not (is_covered or self._gateway.submission_of(endpoint, question)):
                    prompt = question.prompt
                    sizes.append((estimated_tokens(prompt.messages), reply_tokens(prompt)))
                    keys.add(question.key)
            if sizes:
                prompts, reply = [(size, 1) for size, _ in sizes], fmean(n for _, n in sizes)
                name = f"the blind twin of {', '.join(dict.fromkeys(twin.books))}"
                found = estimate(twin.endpoint, prompts, reply, name)
                estimates.append(found.at_batch_price(twin.endpoint))
        return estimates, keys

    def test(self, books: Set[str], desk: BatchDesk, progress: Progress) -> dict[str, MemoryTest]:
        """Ask the twins of these books, and return what they find, by book.

        The journal must have all its prices. New calls need consent, unless `confirm` has got it.
        What the same twin has found on other days in this folder still holds.
        """
        self._twins = {key: twin for key, twin in self._twins.items() if books & {*twin.books}}
        twins = list(self._twins.values())
        if not twins:
            return {}
        self._new = {question.key for _, question in self._unanswered(twins)}
        if not self.is_declined:
            self._ask_in_batches(twins, desk, progress)
        prices = RecordedPrices(self._journal)
        market = ScoredMarket(self._journal, prices, prices.days[-1])
        tests: dict[str, MemoryTest] = {}
        for twin in twins:
            try:
                test = _test_of(twin, self._outlooks_of(twin, market, progress), market)
            except _TwinFailed as failure:
                test = MemoryTest(market.days[-1], failure=str(failure))
            test = test._replace(remembered_to=self._look.remembered(twin.name, test.remembered_to))
            for book in twin.books:  # An agent has a twin for each of its models.
                tests[book] = MemoryTest.joined([tests.get(book, test), test])
        return tests

    def _ask_in_batches(self, twins: Sequence[Twin], desk: BatchDesk, progress: Progress) -> None:
        """Get the replies that come in batches, and consent for all else. A refusal declines."""

        def require_or_decline() -> None:
            try:
                self._require_consent()
            except FatalError as refusal:
                self.is_declined = True
                raise _TwinFailed from refusal

        plan = partial(self._for_batches, twins)
        with suppress(_TwinFailed):
            require_or_decline()
            asking = AheadOfTurn(self._gateway, desk, plan, progress, require_or_decline)
            asking.ask([twin.endpoint for twin in twins])
            require_or_decline()  # An earlier command's batch may have ended without its replies.

    def _outlooks_of(self, twin: Twin, market: ScoredMarket, progress: Progress) -> Series:
        """Return a twin's outlooks by day and symbol. Raise `_TwinFailed` if too many lack."""
        if self.is_declined and any(self._unanswered([twin])):
            raise _TwinFailed("the blind twin was declined")
        row = {day: number for number, day in enumerate(market.days)}
        outlooks = np.full((len(row), len(market.column)), np.nan)
        cause = ""
        for question, answer in self._answers(twin, progress):
            if answer.fault and answer.fault_code in LEFT_FOR_A_REPEAT:
                raise _TwinFailed(_why_stopped(answer.fault))
            parsed = read_answer(question.prompt, answer)
            for symbol in question.subjects:
                entry = parsed.about(symbol)
                cause = entry.reason.rstrip(".") if entry.fault else cause
                outlooks[row[str(question.day)], market.column[symbol]] = entry.outlook
        given, asked = np.count_nonzero(~np.isnan(outlooks)), sum(map(len, twin.symbols.values()))
        if given < asked / 2:
            raise _TwinFailed(f"the blind twin gave {given:,} of {asked:,} outlooks ({cause})")
        if gap := _first_long_gap(twin, outlooks, row):
            raise _TwinFailed(f"the blind twin failed from {gap[0]} to {gap[-1]} ({cause})")
        return outlooks

    def _answers(self, twin: Twin, progress: Progress) -> list[tuple[Question, Answer]]:
        """Return each of a twin's questions with its answer, which the journal then has too."""
        questions = list(self._questions(twin))
        with progress("Testing memory", len(questions)) as tick:
            answers = self._gateway.ask(twin.endpoint, questions, tick)
        both = list(zip(questions, answers, strict=True))
        self.paid_for |= {q.key: a for q, a in both if a.reply and q.key in self._new}
        return both

    def _for_batches(self, twins: Sequence[Twin]) -> Iterator[tuple[Endpoint, Question]]:
        """Yield the questions without a reply that go into a batch, or are in one already."""
        for endpoint, question in self._unanswered(twins):
            if endpoint.uses_batches or self._gateway.submission_of(endpoint, question):
                yield endpoint, question

    def _unanswered(self, twins: Sequence[Twin]) -> Iterator[tuple[Endpoint, Question]]:
        """Yield those of the twins' questions that have no stored reply, each once."""
        seen = set()
        for twin in twins:
            for question in self._questions(twin):
                is_new = question.key not in seen
                seen.add(question.key)
                if is_new and not self._gateway.claim_stored(twin.endpoint, question):
                    yield twin.endpoint, question

    def _questions(self, twin: Twin) -> Iterator[Question]:
        """Yield a twin's questions, day by day."""
        for day, symbols in twin.symbols.items():
            for prompt in blind_prompts(twin.template, day, symbols):
                key = f"{twin.name}/{prompt.messages.prompt_hash}"
                yield Question(key, twin.name, day, subjects_of(prompt), prompt)


class _TwinFailed(Exception):
    """A twin has given too few outlooks to test by. Its message is a clause that says why."""


def _first_long_gap(twin: Twin, outlooks: Series, row: Mapping[str, int]) -> list[date]:
    """Return a run of days on which a twin mostly failed, if it is long enough to hide a memory."""

    def has_failed(day: date) -> bool:
        given = np.count_nonzero(~np.isnan(outlooks[row[str(day)]]))
        return bool(given < len(twin.symbols[day]) / 2)

    runs = (list(days) for failed, days in groupby(twin.symbols, has_failed) if failed)
    sessions = 5 if twin.weekly else 1
    return next((run for run in runs if len(run) * sessions >= SHORTEST_RECALL), [])


def _test_of(twin: Twin, outlooks: Series, market: ScoredMarket) -> MemoryTest:
    """Score a twin's outlooks from its first day on, and return what they show."""
    days = market.days
    if twin.weekly:
        outlooks = standing(outlooks, np.isin(days, list(map(str, twin.symbols))))
    first = days.index(str(min(twin.symbols)))
    return memory_test_of(days[first:], market.scorer_for(()).score(outlooks[first:], first).scores)


def _why_stopped(fault: Decision) -> str:
    """Return a clause on why the asking of a twin has stopped."""
    if fault.fault == "max_cost":
        return "--max-cost left too little for the blind twin"
    return f"the blind twin could not be asked ({fault.reason.rstrip('.')})"

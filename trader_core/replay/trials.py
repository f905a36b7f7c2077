"""Asks recorded decisions again. No feed or broker is built, so nothing is fetched or traded."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import partial
from itertools import chain, product
from statistics import fmean
from sys import intern
from typing import Any

from trader_core.api.errors import InputError, suggest
from trader_core.common.json_text import digest, dump, load
from trader_core.common.problems import FatalError
from trader_core.common.progress import Progress
from trader_core.config.build import Builder
from trader_core.config.setup import Endpoint
from trader_core.gateway.ahead import AheadOfTurn
from trader_core.gateway.batches import BatchDesk
from trader_core.gateway.budget import Cap, total_cap
from trader_core.gateway.estimates import (
    AgentsWork,
    Confirm,
    Estimate,
    agents_estimate,
    estimate,
    require_consent,
)
from trader_core.gateway.gateway import LEFT_FOR_A_REPEAT, Gateway
from trader_core.journal.calls import Answer, Question
from trader_core.journal.journal import Journal
from trader_core.journal.replies import ReplyStore
from trader_core.prompt.reply import ParsedReply
from trader_core.prompt.size import estimated_tokens, reply_tokens
from trader_core.prompt.template import stamps_in
from trader_core.replay.agents import ReplayedAgents, agent_of, with_its_bounds
from trader_core.replay.changes import Change, Key, ModelQuestion, unbuilt_strategy, unchanged
from trader_core.replay.originals import (
    DecisionSelection,
    Opinion,
    Original,
    read_and_check,
    select,
)

_QUESTIONS_PER_TURN, _PROMPTS_AT_HAND = 8, 400


def is_left_over(answer: Answer) -> bool:
    """Tell whether a question went unasked because the cost cap was hit or access was denied.

    Running the command again will ask it.
    """
    return answer.denied or answer.fault_code in LEFT_FOR_A_REPEAT


@dataclass(frozen=True, slots=True)
class PlannedQuestion:
    """A question that a replay will ask. To save memory, its prompt is built again when due."""

    endpoint: Endpoint
    key: Key
    original: Original
    build: Callable[[Builder, Original], ModelQuestion]
    stamps: tuple[str, ...]
    tokens: int
    reply_tokens: int
    subjects: int
    """How many symbols it is about."""
    agents_template: Mapping[str, Any] | None
    """The record of its template, if it is put to an agent."""


_Queues = Mapping[Endpoint, list[PlannedQuestion]]


def _share_of_batches(estimates: Sequence[Estimate]) -> Decimal:
    """Return which share of the estimated cost is that of calls in batches."""
    total = sum((one.cost for one in estimates if one.cost), Decimal(0))
    batched = sum((one.cost for one in estimates if one.cost and one.in_batches), Decimal(0))
    return batched / (total or Decimal(1))


@contextmanager
def _keeping_back(cap: Cap | None, share: Decimal) -> Iterator[None]:
    """Take a share off the cap for the length of the block, so that it is left for later."""
    dollars = share * cap.left if cap else Decimal(0)
    if cap:
        cap.pay(dollars)
    yield
    if cap:
        cap.pay(-dollars)


@dataclass(frozen=True, slots=True)
class Trial:
    """One recorded decision, with the questions that test one change on it."""

    original: Original
    changed: PlannedQuestion
    repeated: PlannedQuestion | None
    """The same prompt for the same model, if the noise floor is measured."""


def stamps_of(template: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the stamps of a recorded template's strategy and sections."""
    return tuple(map(intern, stamps_in(template)[1:]))


@dataclass(slots=True)
class Replay:
    """Plans and asks the trials of one command, and holds their answers."""

    builder: Builder
    journal: Journal
    trials: dict[Change, list[Trial]] = field(default_factory=dict)
    refused: dict[int, str] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)
    answers: dict[Key, Answer] = field(default_factory=dict)
    parsed: dict[Key, ParsedReply] = field(default_factory=dict)
    new_keys: set[Key] = field(default_factory=set)
    """The keys that had no stored reply."""
    twins_replies: list[Answer] = field(default_factory=list)
    """The new replies of the blind twins."""
    _awaited: set[Key] = field(default_factory=set)
    """Those of them that are in a batch of an earlier command."""
    reached_max_cost: bool = False
    denial: str | None = None
    """Why it has stopped, if a key was refused or its credit is spent."""
    agents: ReplayedAgents = field(init=False)

    def __post_init__(self) -> None:
        self.agents = ReplayedAgents(self.builder, self.journal)

    def plan(self, selection: DecisionSelection, change: Change | None, *, floor: bool) -> None:
        """Plan the questions that test `change` on each selected decision. Nothing is asked yet.

        With no change, each section is left out in turn. With `floor`, the unchanged prompt is
        planned too, to measure the noise floor. Raise `InputError` if nothing can be replayed.
        """
        if change and change.model:
            self.builder.endpoint(change.model)
        sections: dict[str, None] = {}
        with self.gateway() as gateway:
            for originals in select(self.journal, self.builder.registry, selection, self.refused):
                own = dict.fromkeys([*originals[0].sections, *originals[0].sections_as_tools])
                sections |= own
                changes = [change] if change else [Change(without=name) for name in own]
                fitting = [one for one in changes if not one.without or one.without in own]
                self._add_trials(originals, fitting, gateway, floor)
        if change and change.without and sections and change.without not in sections:
            hint = suggest(change.without, sections)
            raise InputError(f"These prompts have no section {change.without!r}. {hint}")
        if not self.trials:
            decision, cause = next(iter(self.refused.items()), (None, "its prompt has no sections"))
            raise InputError(f"Nothing can be replayed. Decision {decision}: {cause}")
        if change and change.rewords:
            for book in dict.fromkeys(trial.original.book for trial in self.trials[change]):
                if note := unbuilt_strategy(self.builder, book):
                    self.notes[note] = None

    def cap_of(self, max_cost: Decimal | None) -> Cap | None:
        """Return the cap that stops the planned calls at so many dollars; None for no limit."""
        further = [
            endpoint
            for _, _, template in self._by_agent()
            for endpoint in agent_of(self.builder, load(template))[1]
        ]
        return total_cap(max_cost, [*(one.endpoint for one in self._all_planned()), *further])

    def ask(self, cap: Cap | None, confirm: Confirm, progress: Progress) -> None:
        """Ask the models every planned question, and keep the answers.

        If any needs a new call to a real model, `confirm` first gets the estimates and must agree.
        """
        queues = self._by_model()
        with self.gateway(cap) as gateway:
            desk = BatchDesk(gateway.replies, self.builder.open_model)
            self._collect_earlier_batches(gateway, desk, queues, progress)
            estimates = [] if gateway.no_more else [*self._estimates(queues), *self._of_agents()]
            if estimates:
                require_consent(confirm, estimates)
            batched = {model: queue for model, queue in queues.items() if model.uses_batches}
            direct = {model: queue for model, queue in queues.items() if model not in batched}
            with _keeping_back(cap, _share_of_batches(estimates)):
                self._ask_in_turns(gateway, direct, progress)
                self._ask_the_agents(gateway, progress)
            if batched:
                AheadOfTurn(
                    gateway, desk, partial(self._unanswered, gateway, batched), progress
                ).ask(batched)
                self._ask_in_turns(gateway, batched, progress)
        self.reached_max_cost = gateway.reached_max_cost
        self.denial = gateway.denial.reason if gateway.denial else None

    def _collect_earlier_batches(
        self, gateway: Gateway, desk: BatchDesk, queues: _Queues, progress: Progress
    ) -> None:
        """Wait for the batches of earlier commands that have some of the planned questions."""
        desk.collect_ended(self.notes.setdefault)
        if not self._awaited:
            return
        awaited = {m: [one for one in q if one.key in self._awaited] for m, q in queues.items()}

        def still_out() -> Iterator[tuple[Endpoint, Question]]:
            return (
                one for one in self._unanswered(gateway, awaited) if gateway.submission_of(*one)
            )

        AheadOfTurn(gateway, desk, still_out, progress).ask(())
        for planned in chain.from_iterable(awaited.values()):
            if gateway.claim_stored(planned.endpoint, self.question(planned)):
                self.new_keys.discard(planned.key)

    def _unanswered(self, gateway: Gateway, queues: _Queues) -> Iterator[tuple[Endpoint, Question]]:
        """Yield the questions in these queues that have no reply, in the order of the decisions."""
        new = [one for queue in queues.values() for one in queue if one.key in self.new_keys]
        for planned in sorted(new, key=lambda one: one.original.id):
            question = self.question(planned)
            if not gateway.claim_stored(planned.endpoint, question):
                yield planned.endpoint, question

    def _ask_in_turns(self, gateway: Gateway, queues: _Queues, progress: Progress) -> None:
        """Get and keep the answer to each question in these queues, from the store or by a call."""
        lengths = [len(queue) for queue in queues.values()]
        # Under a cap the models take turns, or the first would leave nothing for the floor.
        size = _QUESTIONS_PER_TURN if gateway.total_cap and len(queues) > 1 else _PROMPTS_AT_HAND
        starts = range(0, max(lengths, default=0), size)
        with progress("Asking again", sum(lengths)) as tick:
            for start, (model, queue) in product(starts, queues.items()):
                part = queue[start : start + size]
                questions = [self.question(one) for one in part]
                self._keep(part, questions, gateway.ask(model, questions, tick))

    def _ask_the_agents(self, gateway: Gateway, progress: Progress) -> None:
        """Run each agent again on its planned questions, and keep the answers."""
        queues = self._by_agent()
        if not queues:
            return
        lengths = [len(queue) for queue in queues.values()]
        size = _QUESTIONS_PER_TURN if gateway.total_cap else _PROMPTS_AT_HAND
        with progress("Asking again", sum(lengths)) as tick:
            for start, queue in product(range(0, max(lengths), size), queues.values()):
                if part := queue[start : start + size]:
                    questions = [self.question(one) for one in part]
                    asked = list(zip(questions, (one.original for one in part), strict=True))
                    self._keep(
                        part, questions, self.agents.ask(gateway, part[0].endpoint, asked, tick)
                    )

    def _keep(
        self,
        part: Sequence[PlannedQuestion],
        questions: Sequence[Question],
        answers: Sequence[Answer],
    ) -> None:
        """Keep the answer to each of these planned questions, and the decisions in it."""
        for planned, question, answer in zip(part, questions, answers, strict=True):
            self.answers[planned.key] = answer
            self.parsed[planned.key] = read_and_check(question.prompt, answer)

    def paid_for(self) -> list[Answer]:
        """Return the reply of each new call, those of agents and of blind twins too."""
        keys = [one.key for queue in self._by_model().values() for one in queue]
        answers = [self.answers[key] for key in keys if key in self.new_keys] + self.agents.paid_for
        return [answer for answer in answers if answer.reply] + self.twins_replies

    def question(self, planned: PlannedQuestion) -> Question:
        """Build a planned question's prompt again."""
        return planned.build(self.builder, planned.original).question

    def opinion(self, asked: PlannedQuestion | None) -> Opinion | None:
        """Return the model's new decision for a planned question; None if it was not asked."""
        if not asked or not (answer := self.answers.get(asked.key)) or is_left_over(answer):
            return None
        return Opinion(self.parsed[asked.key].about(asked.original.symbol), answer)

    @contextmanager
    def gateway(self, cap: Cap | None = None) -> Iterator[Gateway]:
        """Open the `Gateway` through which models are asked, with `cap` as its limit on spending.

        A backtest's journal will be replaced, so its replays' replies go to the reply store too.
        Those of a batch always do.
        """
        in_store = self.journal.header.kind == "backtest"
        # Every book of the journal keeps its own replies, whatever has become of the config.
        configs = dict.fromkeys(self.journal.books.names(), "")
        path = self.builder.reply_store
        with ReplyStore(path, "replay", keep=in_store) as store:
            yield Gateway("replay", self.journal, store, configs, cap)

    def _add_trials(
        self,
        originals: Sequence[Original],
        changes: Sequence[Change],
        gateway: Gateway,
        floor: bool,
    ) -> None:
        """Add a trial of each change on each decision of one call, which share their questions.

        With `floor`, the unchanged question is planned too. If a question cannot be built, the
        reason goes to `refused` or, for the unchanged one, `notes`.
        """
        first = originals[0]
        changed, repeated = {}, None
        for change in changes:
            try:
                changed[change] = self._planned(change.apply, first, gateway)
            except FatalError:
                raise
            except InputError as error:
                self.refused |= {original.id: str(error) for original in originals}
        try:
            repeated = self._planned(unchanged, first, gateway) if floor and changed else None
        except FatalError:
            raise
        except InputError as error:
            self.notes[f"The noise floor needs the model that decided. {error}"] = None
        for original in originals:
            again = repeated and replace(repeated, original=original)
            for change, planned in changed.items():
                trial = Trial(original, replace(planned, original=original), again)
                self.trials.setdefault(change, []).append(trial)

    def _planned(
        self,
        build: Callable[[Builder, Original], ModelQuestion],
        original: Original,
        gateway: Gateway,
    ) -> PlannedQuestion:
        """Build a question once to count its tokens, and return it without its prompt.

        If no stored reply answers it, its key is added to `new_keys`.
        """
        endpoint, question = asked = build(self.builder, original)
        if not gateway.claim_stored(endpoint, question):
            self.new_keys.add(asked.key)
            if gateway.submission_of(endpoint, question):
                self._awaited.add(asked.key)
        prompt = question.prompt
        return PlannedQuestion(
            endpoint=endpoint,
            key=asked.key,
            original=original,
            build=build,
            stamps=stamps_of(prompt.template),
            tokens=estimated_tokens(prompt.messages),
            reply_tokens=reply_tokens(prompt),
            subjects=len(question.subjects),
            agents_template=prompt.template if prompt.is_of_an_agent else None,
        )

    def _estimates(self, queues: _Queues) -> Iterator[Estimate]:
        """Yield an estimate for each real model that needs new calls."""
        for model, queue in queues.items():
            new = [one for one in queue if one.key in self.new_keys]
            if new and not model.model.stand_in:
                usual = self.journal.calls.mean_output_tokens(model.record)
                replies = [usual if usual and q.subjects == 1 else q.reply_tokens for q in new]
                found = estimate(model, [(one.tokens, 1) for one in new], fmean(replies))
                yield found.at_batch_price(model)

    def _of_agents(self) -> Iterator[Estimate]:
        """Yield an estimate for each agent that may need new calls to a real model."""
        for (book, model, template), queue in self._by_agent().items():
            strategy, further, _ = agent_of(self.builder, load(template))
            new = [one for one in queue if one.key in self.new_keys]
            if new and not all(one.model.stand_in for one in (model, *further)):
                measured = self.journal.conversations.measured(
                    book, digest(new[0].original.template)
                )
                first = new[0]
                work = AgentsWork(len(new), first.subjects, first.tokens, first.reply_tokens)
                most = with_its_bounds(self.builder, book, strategy).config.max_calls
                yield agents_estimate([model, *further], work, measured, most, book)

    def _all_planned(self) -> Iterable[PlannedQuestion]:
        """Return the planned questions, without repeats, in the order of the decisions.

        So if the cost cap stops the replay, the decisions that it reached have all their answers.
        """
        trials = sorted(
            (t for group in self.trials.values() for t in group), key=lambda t: t.original.id
        )
        return {a.key: a for t in trials for a in (t.changed, t.repeated) if a}.values()

    def _by_model(self) -> _Queues:
        """Return each model's planned questions, but for those that are put to an agent."""
        by_model = defaultdict(list)
        for asked in self._all_planned():
            if not asked.agents_template:
                by_model[asked.endpoint].append(asked)
        return by_model

    def _by_agent(self) -> Mapping[tuple[str, Endpoint, str], list[PlannedQuestion]]:
        """Return the agents' planned questions, by book, model and the template as JSON."""
        by_agent = defaultdict(list)
        for asked in self._all_planned():
            if template := asked.agents_template:
                by_agent[asked.original.book, asked.endpoint, dump(template)].append(asked)
        return by_agent

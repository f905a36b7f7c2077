"""Asks recorded decisions again. No feed or broker is built, so nothing is fetched or traded."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import product
from statistics import fmean
from sys import intern
from typing import Any

from trader_core.api.errors import InputError, suggest
from trader_core.common.problems import FatalError
from trader_core.common.progress import Progress
from trader_core.config.build import Builder
from trader_core.config.setup import Endpoint
from trader_core.gateway.ahead import AheadOfTurn
from trader_core.gateway.batches import BatchDesk
from trader_core.gateway.budget import Cap, total_cap
from trader_core.gateway.estimates import Confirm, Estimate, estimate, require_consent
from trader_core.gateway.gateway import LEFT_FOR_A_REPEAT, Gateway
from trader_core.journal.calls import Answer, Question
from trader_core.journal.journal import Journal
from trader_core.journal.replies import ReplyStore
from trader_core.prompt.reply import ParsedReply
from trader_core.prompt.size import estimated_tokens, reply_tokens
from trader_core.prompt.template import stamps_in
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
    _awaited: set[Key] = field(default_factory=set)
    """Those of them that are in a batch of an earlier command."""
    reached_max_cost: bool = False
    denial: str | None = None
    """Why it has stopped, if a key was refused or its credit is spent."""

    def plan(self, selection: DecisionSelection, change: Change | None, *, floor: bool) -> None:
        """Plan the questions that test `change` on each selected decision. Nothing is asked yet.

        With no change, each section is left out in turn. With `floor`, the unchanged prompt is
        planned too, to measure the noise floor. Raise `InputError` if nothing can be replayed.
        """
        if change and change.model:
            self.builder.endpoint(change.model)
        sections: dict[str, None] = {}
        with self._gateway() as gateway:
            for originals in select(self.journal, self.builder.registry, selection, self.refused):
                own = dict.fromkeys(originals[0].sections)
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

    def ask(self, max_cost: Decimal | None, confirm: Confirm, progress: Progress) -> None:
        """Ask the models every planned question, and keep the answers.

        If any needs a new call to a real model, `confirm` first gets the estimates and must agree.
        Spending stops at `max_cost`, in dollars.
        """
        queues = self._by_model()
        cap = total_cap(max_cost, queues)
        if estimates := list(self._estimates(queues)):
            require_consent(confirm, estimates)
        lengths = [len(queue) for queue in queues.values()]
        # Under a cap the models take turns, or the first would leave nothing for the floor.
        size = _QUESTIONS_PER_TURN if cap and len(queues) > 1 else _PROMPTS_AT_HAND
        with self._gateway(cap) as gateway:
            self._ask_in_batches(gateway, queues, progress)
            with progress("Asking again", sum(lengths)) as tick:
                for start, (model, queue) in product(range(0, max(lengths), size), queues.items()):
                    part = queue[start : start + size]
                    questions = [self.question(one) for one in part]
                    answers = gateway.ask(model, questions, tick)
                    for planned, question, answer in zip(part, questions, answers, strict=True):
                        self.answers[planned.key] = answer
                        self.parsed[planned.key] = read_and_check(question.prompt, answer)
        self.reached_max_cost = gateway.reached_max_cost
        self.denial = gateway.denial.reason if gateway.denial else None

    def _ask_in_batches(
        self,
        gateway: Gateway,
        queues: Mapping[Endpoint, list[PlannedQuestion]],
        progress: Progress,
    ) -> None:
        """Get the replies of the models that use batches, and of any batch that is still out."""
        desk = BatchDesk(gateway.replies, self.builder.open_model)
        desk.collect_ended(self.notes.setdefault)
        new = [one for queue in queues.values() for one in queue if one.key in self.new_keys]
        new.sort(key=lambda one: one.original.id)
        wanted = [one for one in new if one.endpoint.uses_batches or one.key in self._awaited]

        def unanswered() -> Iterator[tuple[Endpoint, Question]]:
            for planned in wanted:
                model, question = planned.endpoint, self.question(planned)
                is_for_a_batch = model.uses_batches or gateway.submission_of(model, question)
                if is_for_a_batch and not gateway.claim_stored(model, question):
                    yield model, question

        if wanted:
            AheadOfTurn(gateway, desk, unanswered, progress).ask(queues)

    def question(self, planned: PlannedQuestion) -> Question:
        """Build a planned question's prompt again."""
        return planned.build(self.builder, planned.original).question

    def opinion(self, asked: PlannedQuestion | None) -> Opinion | None:
        """Return the model's new decision for a planned question; None if it was not asked."""
        if not asked or not (answer := self.answers.get(asked.key)) or is_left_over(answer):
            return None
        return Opinion(self.parsed[asked.key].about(asked.original.symbol), answer)

    @contextmanager
    def _gateway(self, cap: Cap | None = None) -> Iterator[Gateway]:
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
        )

    def _estimates(self, queues: Mapping[Endpoint, list[PlannedQuestion]]) -> Iterator[Estimate]:
        """Yield an estimate for each real model that needs new calls."""
        unpaid = self.new_keys - self._awaited
        for model, queue in queues.items():
            new = [one for one in queue if one.key in unpaid]
            if new and not model.model.stand_in:
                usual = self.journal.calls.mean_output_tokens(model.record)
                replies = [usual if usual and q.subjects == 1 else q.reply_tokens for q in new]
                found = estimate(model, [(one.tokens, 1) for one in new], fmean(replies))
                yield found.at_batch_price(model)

    def _by_model(self) -> Mapping[Endpoint, list[PlannedQuestion]]:
        """Return each model's planned questions, without repeats, in the order of the decisions.

        So if the cost cap stops the replay, the decisions that it reached have all their answers.
        """
        trials = sorted(
            (t for group in self.trials.values() for t in group), key=lambda t: t.original.id
        )
        queue = {a.key: a for t in trials for a in (t.changed, t.repeated) if a}
        by_model = defaultdict(list)
        for asked in queue.values():
            by_model[asked.endpoint].append(asked)
        return by_model

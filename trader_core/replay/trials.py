"""Asks recorded decisions again. No feed or broker is built, so nothing is fetched or traded."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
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
from trader_core.deciders.llm.budget import STOPPED, Access, total_cap
from trader_core.deciders.llm.client import ModelClient
from trader_core.deciders.llm.estimates import Confirm, Estimate, estimate, require_consent
from trader_core.journal.calls import Answer, Question
from trader_core.journal.journal import Journal
from trader_core.journal.replies import ReplyStore
from trader_core.prompt.size import estimated_tokens, reply_tokens
from trader_core.prompt.template import ALL_SYMBOLS
from trader_core.replay.changes import Change, Key, ModelQuestion, unchanged
from trader_core.replay.originals import Original, Selection, select

_TURN, _PROMPTS_AT_HAND = 8, 400


def is_left_over(answer: Answer) -> bool:
    return answer.denied or answer.decision.fault in STOPPED


@dataclass(frozen=True, slots=True)
class Planned:
    """A question, without its prompt. That is built again when its turn comes."""

    endpoint: Endpoint
    key: Key
    original: Original
    build: Callable[[Builder, Original], ModelQuestion]
    stamps: tuple[str, ...]
    tokens: int
    reply_tokens: int
    is_about_all: bool


@dataclass(frozen=True, slots=True)
class Trial:
    original: Original
    changed: Planned
    repeated: Planned | None
    """The same prompt for the same model, if the noise floor is measured."""


def stamps_of(template: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(intern(part["stamp"]) for part in (template["strategy"], *template["sections"]))


@dataclass(slots=True)
class Replay:
    builder: Builder
    journal: Journal
    trials: dict[Change, list[Trial]] = field(default_factory=dict)
    refused: dict[int, str] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)
    answers: dict[Key, Answer] = field(default_factory=dict)
    new_keys: set[Key] = field(default_factory=set)
    """The keys that had no stored reply."""
    stopped: bool = False
    """It has reached --max-cost."""
    access: Access = field(default_factory=Access)

    def plan(self, selection: Selection, change: Change | None, *, floor: bool) -> None:
        """Without a change, drop each section in turn."""
        if change and change.model:
            self.builder.endpoint(change.model)
        sections: dict[str, None] = {}
        with self._store() as store:
            for original in select(self.journal, self.builder.registry, selection, self.refused):
                sections |= (own := dict.fromkeys(original.sections))
                changes = [change] if change else [Change(without=name) for name in own]
                fitting = [one for one in changes if not one.without or one.without in own]
                self._add_trials(original, fitting, store, floor)
        if change and change.without and sections and change.without not in sections:
            hint = suggest(change.without, sections)
            raise InputError(f"These prompts have no section {change.without!r}. {hint}")
        if not self.trials:
            decision, cause = next(iter(self.refused.items()), (None, "its prompt has no sections"))
            raise InputError(f"Nothing can be replayed. Decision {decision}: {cause}")

    def ask(self, max_cost: Decimal | None, confirm: Confirm, progress: Progress) -> None:
        queues = self._by_model()
        caps = [] if max_cost is None else [total_cap(max_cost, queues)]
        if estimates := list(self._estimates(queues)):
            require_consent(confirm, estimates)
        with (
            self._store() as store,
            progress("Asking again", sum(map(len, queues.values()))) as tick,
        ):
            stops = [self.access, *caps]
            clients = {model: ModelClient(model, self.journal, store, stops) for model in queues}
            most = max(map(len, queues.values()))
            # Under a cap the models take turns, or the first would leave nothing for the floor.
            turn = _TURN if caps and len(clients) > 1 else _PROMPTS_AT_HAND
            for start, (model, queue) in product(range(0, most, turn), queues.items()):
                part = queue[start : start + turn]
                questions = [self.question(one) for one in part]
                answers = clients[model].ask(questions, tick)
                for planned, question, answer in zip(part, questions, answers, strict=True):
                    self.answers[planned.key] = answer.checked_against(question.prompt)
        self.stopped = any(cap.reached for cap in caps)

    def question(self, planned: Planned) -> Question:
        return planned.build(self.builder, planned.original).question

    def answer(self, asked: Planned | None) -> Answer | None:
        """Return None if it is left for a repeat of the command."""
        if not asked or not (answer := self.answers.get(asked.key)) or is_left_over(answer):
            return None
        return answer.about(asked.original.symbol)

    def _store(self) -> ReplyStore:
        """A backtest's journal will be replaced, so its replays go into the reply store too."""
        in_store = self.journal.header.kind == "backtest"
        return ReplyStore(self.builder.reply_store, "replay", reuse=in_store, keep=in_store)

    def _add_trials(
        self, original: Original, changes: Sequence[Change], store: ReplyStore, floor: bool
    ) -> None:
        changed, repeated = {}, None
        for change in changes:
            try:
                changed[change] = self._planned(change.apply, original, store)
            except FatalError:
                raise
            except InputError as error:
                self.refused[original.id] = str(error)
        try:
            repeated = self._planned(unchanged, original, store) if floor and changed else None
        except FatalError:
            raise
        except InputError as error:
            self.notes[f"The noise floor needs the model that decided. {error}"] = None
        for change, planned in changed.items():
            self.trials.setdefault(change, []).append(Trial(original, planned, repeated))

    def _planned(
        self,
        build: Callable[[Builder, Original], ModelQuestion],
        original: Original,
        store: ReplyStore,
    ) -> Planned:
        endpoint, question = asked = build(self.builder, original)
        if not ModelClient(endpoint, self.journal, store, ()).stored_answer(question):
            self.new_keys.add(asked.key)
        prompt = question.prompt
        return Planned(
            endpoint, asked.key, original, build, stamps_of(prompt.template),
            estimated_tokens(prompt.messages), reply_tokens(prompt), question.symbol == ALL_SYMBOLS,
        )  # fmt: skip

    def _estimates(self, queues: Mapping[Endpoint, list[Planned]]) -> Iterator[Estimate]:
        for model, queue in queues.items():
            new = [one for one in queue if one.key in self.new_keys]
            if new and not model.model.stand_in:
                usual = self.journal.calls.mean_output_tokens(model.record)
                replies = [usual if usual and not q.is_about_all else q.reply_tokens for q in new]
                yield estimate(model, len(new), sum(one.tokens for one in new), fmean(replies))

    def _by_model(self) -> Mapping[Endpoint, list[Planned]]:
        """Queue each question once, decision by decision, so that a cap leaves whole ones."""
        trials = sorted(
            (t for group in self.trials.values() for t in group), key=lambda t: t.original.id
        )
        queue = {a.key: a for t in trials for a in (t.changed, t.repeated) if a}
        by_model = defaultdict(list)
        for asked in queue.values():
            by_model[asked.endpoint].append(asked)
        return by_model

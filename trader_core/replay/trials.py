"""Asks recorded decisions again. No feed or broker is built, so nothing is fetched or traded."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import product
from statistics import fmean

from trader_core.api.errors import InputError, suggest
from trader_core.common.progress import Progress
from trader_core.config.build import Builder
from trader_core.config.setup import Endpoint
from trader_core.deciders.llm.budget import STOPPED, Access, total_cap
from trader_core.deciders.llm.client import ModelClient
from trader_core.deciders.llm.estimates import Confirm, Estimate, estimate, require_consent
from trader_core.journal.calls import Answer
from trader_core.journal.journal import Journal
from trader_core.journal.replies import ReplyStore
from trader_core.prompt.size import estimated_tokens, reply_tokens
from trader_core.prompt.template import ALL_SYMBOLS
from trader_core.replay.changes import Change, ModelQuestion, unchanged
from trader_core.replay.originals import Original, Selection, select

_TURN = 8


def is_left_over(answer: Answer) -> bool:
    return answer.denied or answer.decision.fault in STOPPED


@dataclass(frozen=True, slots=True)
class Trial:
    original: Original
    changed: ModelQuestion
    repeated: ModelQuestion | None
    """The same prompt for the same model, if the noise floor is measured."""


@dataclass(slots=True)
class Replay:
    builder: Builder
    journal: Journal
    trials: dict[Change, list[Trial]] = field(default_factory=dict)
    refused: dict[int, str] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)
    answers: dict[tuple[str, str], Answer] = field(default_factory=dict)
    """By question key."""
    new_keys: set[tuple[str, str]] = field(default_factory=set)
    """The keys that had no stored reply."""
    stopped: bool = False
    """It has reached --max-cost."""
    access: Access = field(default_factory=Access)

    def plan(self, selection: Selection, change: Change | None, *, floor: bool) -> None:
        """Without a change, drop each section in turn."""
        originals, self.refused = select(self.journal, self.builder.registry, selection)
        sections = list(dict.fromkeys(name for original in originals for name in original.sections))
        if change and change.without and originals and change.without not in sections:
            hint = suggest(change.without, sections)
            raise InputError(f"These prompts have no section {change.without!r}. {hint}")
        if change and change.model:
            self.builder.endpoint(change.model)
        for one in [change] if change else [Change(without=name) for name in sections]:
            fitting = [o for o in originals if not one.without or one.without in o.sections]
            if trials := [trial for o in fitting if (trial := self._trial(o, one, floor))]:
                self.trials[one] = trials
        if not self.trials:
            decision, cause = next(iter(self.refused.items()), (None, "its prompt has no sections"))
            raise InputError(f"Nothing can be replayed. Decision {decision}: {cause}")

    def ask(self, max_cost: Decimal | None, confirm: Confirm, progress: Progress) -> None:
        """A backtest's journal will be replaced, so its replays go into the reply store too."""
        in_store = self.journal.header.kind == "backtest"
        queues = self._by_model()
        caps = [] if max_cost is None else [total_cap(max_cost, queues)]
        with ReplyStore(self.builder.reply_store, "replay", reuse=in_store, keep=in_store) as store:
            stops = [self.access, *caps]
            clients = {model: ModelClient(model, self.journal, store, stops) for model in queues}
            if estimates := list(self._estimates(queues, clients)):
                require_consent(confirm, estimates)
            most = max(map(len, queues.values()))
            # Under a cap the models take turns, or the first would leave nothing for the floor.
            turn = _TURN if caps and len(clients) > 1 else most
            with progress("Asking again", sum(map(len, queues.values()))) as tick:
                for start, (model, queue) in product(range(0, most, turn), queues.items()):
                    part = queue[start : start + turn]
                    answers = clients[model].ask([one.question for one in part], tick)
                    self.answers |= zip((one.key for one in part), answers, strict=True)
        self.stopped = any(cap.reached for cap in caps)

    def _estimates(
        self,
        queues: Mapping[Endpoint, list[ModelQuestion]],
        clients: Mapping[Endpoint, ModelClient],
    ) -> Iterator[Estimate]:
        for model, queue in queues.items():
            new = [one for one in queue if not clients[model].stored_answer(one.question)]
            self.new_keys.update(one.key for one in new)
            if new and not model.model.stand_in:
                tokens = sum(estimated_tokens(one.question.prompt.messages) for one in new)
                usual = self.journal.calls.mean_output_tokens(model.record)
                replies = [
                    usual if usual and q.symbol != ALL_SYMBOLS else reply_tokens(q.prompt)
                    for q in (one.question for one in new)
                ]
                yield estimate(model, len(new), tokens, fmean(replies))

    def answer(self, asked: ModelQuestion | None) -> Answer | None:
        """Return None if it is left for a repeat of the command."""
        if not asked or not (answer := self.answers.get(asked.key)) or is_left_over(answer):
            return None
        return answer.about(asked.symbol)

    def _trial(self, original: Original, change: Change, floor: bool) -> Trial | None:
        try:
            changed = change.apply(self.builder, original)
        except InputError as error:
            self.refused[original.id] = str(error)
            return None
        try:
            return Trial(original, changed, unchanged(self.builder, original) if floor else None)
        except InputError as error:
            self.notes[f"The noise floor needs the model that decided. {error}"] = None
            return Trial(original, changed, None)

    def _by_model(self) -> Mapping[Endpoint, list[ModelQuestion]]:
        """Queue each question once, decision by decision, so that a cap leaves whole ones."""
        trials = sorted(
            (t for group in self.trials.values() for t in group), key=lambda t: t.original.id
        )
        queue = {a.key: a for t in trials for a in (t.changed, t.repeated) if a}
        by_model = defaultdict(list)
        for asked in queue.values():
            by_model[asked.endpoint].append(asked)
        return by_model

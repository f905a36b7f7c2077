"""Asking recorded decisions again. No feed or broker is built, so nothing is fetched or traded."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import product

from trader_core.api.errors import InputError, suggest
from trader_core.common.progress import Progress
from trader_core.config.build import Setup
from trader_core.deciders.llm.budget import Estimate, estimate, estimated_tokens, total_cap
from trader_core.deciders.llm.client import Asker
from trader_core.journal.calls import Answer, stored_answer
from trader_core.journal.store import Journal
from trader_core.replay.changes import Asking, Change, unchanged
from trader_core.replay.originals import Original, Selection, select

_TURN = 8


@dataclass(frozen=True, slots=True)
class Trial:
    original: Original
    changed: Asking
    repeated: Asking | None
    """The same prompt for the same model, if the noise floor is measured."""


@dataclass(slots=True)
class Replay:
    setup: Setup
    journal: Journal
    trials: dict[Change, list[Trial]] = field(default_factory=dict)
    refused: dict[int, str] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)
    answers: dict[str, Answer] = field(default_factory=dict)
    """By question key."""
    new_keys: set[str] = field(default_factory=set)
    """Those that had no stored reply."""
    stopped: bool = False

    def plan(self, selection: Selection, change: Change | None, *, floor: bool) -> None:
        """Without a change, drop each section in turn."""
        originals, self.refused = select(self.journal, self.setup.registry, selection)
        sections = list(dict.fromkeys(name for original in originals for name in original.sections))
        if change and change.without and originals and change.without not in sections:
            hint = suggest(change.without, sections)
            raise InputError(f"These prompts have no section {change.without!r}. {hint}")
        if change and change.model:
            self.setup.endpoint(change.model)
        for one in [change] if change else [Change(without=name) for name in sections]:
            fitting = [o for o in originals if not one.without or one.without in o.sections]
            if trials := [trial for o in fitting if (trial := self._trial(o, one, floor))]:
                self.trials[one] = trials
        if not self.trials:
            decision, cause = next(iter(self.refused.items()), (None, "its prompt has no sections"))
            raise InputError(f"Nothing can be replayed. Decision {decision}: {cause}")

    def ask(
        self,
        max_cost: Decimal | None,
        consent: Callable[[Sequence[Estimate]], None],
        progress: Progress,
    ) -> None:
        by_model = self._by_model()
        endpoints = [askings[0].endpoint for askings in by_model.values()]
        caps = [] if max_cost is None else [total_cap(max_cost, endpoints)]
        estimates = []
        for endpoint, askings in zip(endpoints, by_model.values(), strict=True):
            new = [a.question for a in askings if not stored_answer(self.journal, a.question.key)]
            self.new_keys.update(question.key for question in new)
            if new and not endpoint.model.stand_in:
                tokens = sum(estimated_tokens(question.prompt.messages) for question in new)
                estimates.append(estimate(self.journal, endpoint, len(new), tokens))
        if estimates:
            consent(estimates)
        askers = {endpoint.name: Asker(self.journal, endpoint) for endpoint in endpoints}
        most = max(map(len, by_model.values()))
        # Under a cap the models take turns, or the first would leave nothing for the noise floor.
        turn = _TURN if caps and len(askers) > 1 else most
        with progress("Asking again", sum(map(len, by_model.values()))) as tick:
            for start, (name, askings) in product(range(0, most, turn), by_model.items()):
                questions = [asking.question for asking in askings[start : start + turn]]
                answers = askers[name].ask(questions, caps, tick)
                self.answers |= {
                    q.key: answer for q, answer in zip(questions, answers, strict=True)
                }
        self.stopped = any(cap.reached for cap in caps)

    def answer(self, asking: Asking | None) -> Answer | None:
        """None if it was not asked."""
        answer = self.answers.get(asking.question.key) if asking else None
        return answer if answer and answer.decision.fault != "max_cost" else None

    def _trial(self, original: Original, change: Change, floor: bool) -> Trial | None:
        try:
            changed = change.apply(self.setup, original)
        except InputError as error:
            self.refused[original.id] = str(error)
            return None
        try:
            return Trial(original, changed, unchanged(self.setup, original) if floor else None)
        except InputError as error:
            self.notes[f"The noise floor needs the model that decided. {error}"] = None
            return Trial(original, changed, None)

    def _by_model(self) -> Mapping[str, list[Asking]]:
        """Each question once, decision by decision, so that a cap leaves whole ones behind."""
        trials = sorted(
            (t for group in self.trials.values() for t in group), key=lambda t: t.original.id
        )
        askings = {a.question.key: a for t in trials for a in (t.changed, t.repeated) if a}
        by_model = defaultdict(list)
        for asking in askings.values():
            by_model[asking.endpoint.name].append(asking)
        return by_model

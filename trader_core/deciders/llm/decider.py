"""Getting the models' answers for the books that ask one."""

from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial

from trader_core.api.decision import Decision
from trader_core.books.limits import Gate
from trader_core.common.deadlines import within
from trader_core.common.problems import Problems
from trader_core.common.progress import Progress
from trader_core.config.build import Setup
from trader_core.deciders.llm.budget import Cap, daily_cap
from trader_core.deciders.llm.client import Asker
from trader_core.deciders.llm.prompts import Briefing
from trader_core.deciders.rules import Desk
from trader_core.journal.calls import Answer, Question, spent_on
from trader_core.journal.store import Journal
from trader_core.market.feeds import DayFeeds
from trader_core.market.snapshot import Snapshot
from trader_core.prompt.fingerprints import fingerprint, frame_fingerprint
from trader_core.prompt.sections import Block, Gatherer
from trader_core.prompt.template import Template

_FINGERPRINT_SECONDS = 10


class Advisers:
    def __init__(
        self,
        setup: Setup,
        journal: Journal,
        problems: Problems,
        purpose: str,
        progress: Progress,
        total_cap: Cap | None = None,
    ) -> None:
        self._setup, self._journal, self._problems = setup, journal, problems
        self._purpose, self._progress, self._total_cap = purpose, progress, total_cap
        self._gatherer = Gatherer()
        self._askers: dict[str, Asker] = {}
        self._reworded: dict[str, Decision | None] = {}

    def begin_day(self, snapshot: Snapshot, feeds: DayFeeds) -> None:
        budget, benchmark = self._setup.tables.budget, self._setup.tables.universe.benchmark
        # A resumed backtest may leave stored replies unused. Only those that it uses count.
        starts_over = self._purpose == "backtest"
        calls, cost = (0, 0) if starts_over else spent_on(self._journal, feeds.as_of.day)
        daily = daily_cap(budget.daily_calls - calls, max(budget.daily_cost - cost, Decimal(0)))
        daily.counts_stored = starts_over
        for asker in self._askers.values():
            asker.forgive_timeouts()
        self._caps = [daily, *filter(None, [self._total_cap])]
        self._feeds, self._briefing = feeds, Briefing(snapshot, feeds, benchmark, self._gatherer)

    def answers(
        self, desk: Desk, gate: Gate, symbols: Sequence[str], spare: int
    ) -> dict[str, Answer]:
        """`symbols` has the held ones first; `spare` is how many of those later books have."""
        plan = desk.plan
        assert plan
        assert plan.template
        assert plan.endpoint
        if desk.name not in self._reworded:
            self._reworded[desk.name] = self._check_wording(plan.template)
        if refusal := self._reworded[desk.name]:
            return dict.fromkeys(symbols, Answer(None, refusal))

        self._journal.commit()  # Gathering is slow, and `trader halt` must be able to write.
        answers, questions = {}, []
        briefs = self._briefing.prompts(
            self._journal, plan.template, desk.name, desk.book, gate, symbols
        )
        for symbol, (prompt, blocks) in zip(symbols, briefs, strict=True):
            if refusal := self._check_blocks(plan.template, symbol, blocks):
                answers[symbol] = Answer(None, refusal)
                continue
            key = f"{desk.name}/{gate.day}/{symbol}"
            if self._purpose == "backtest":  # A resumed backtest may come to another state.
                key += f"/{prompt.messages.prompt_hash[:16]}"
            questions.append(Question(key, self._purpose, desk.name, gate.day, symbol, prompt))

        if plan.endpoint.name not in self._askers:
            self._askers[plan.endpoint.name] = Asker(self._journal, plan.endpoint)
        held = sum(question.symbol in desk.book.positions for question in questions)
        with self._progress(f"Asking {plan.endpoint.name}", len(questions)) as tick:
            asker = self._askers[plan.endpoint.name]
            replies = asker.ask(questions, self._caps, tick, urgent=held, spare=spare)
        return answers | {q.symbol: reply for q, reply in zip(questions, replies, strict=True)}

    def _check_blocks(
        self, template: Template, symbol: str, blocks: dict[str, Block]
    ) -> Decision | None:
        for failure in self._feeds.of(symbol).failures:
            self._problems.warn("feed_failed", failure, symbol=symbol)
        for name, block in blocks.items():
            if block.failed:
                self._problems.warn(
                    "section_failed", f"Section {name}: {block.error}", symbol=symbol
                )
        for slot in template.slots:
            block = blocks[slot.section.name]
            if slot.required and not block.available:
                cause = block.error or "it has nothing to show"
                reason = f"The required section {slot.section.name} is not available: {cause}"
                return Decision.faulted("section_missing", reason)
        return None

    def _check_wording(self, template: Template) -> Decision | None:
        fingerprints = [("frame", *frame_fingerprint())]
        contributors = [
            ("strategy", template.strategy),
            *(("section", s.section) for s in template.slots),
        ]
        for kind, contributor in contributors:
            with suppress(Exception):  # One that cannot render fails where it is used.
                found = within(_FINGERPRINT_SECONDS, partial(fingerprint, contributor))  # type: ignore[arg-type]
                fingerprints.append((kind, *found))
        for kind, stamp, current in fingerprints:
            key = f"{kind} {stamp}"
            self._journal.db.execute("INSERT OR IGNORE INTO wordings VALUES (?, ?)", (key, current))
            if (
                self._journal.value("SELECT fingerprint FROM wordings WHERE stamp = ?", key)
                != current
            ):
                reason = (
                    f"The wording of {key} has changed. Raise its version, or restore the wording."
                )
                return Decision.faulted("wording_changed", reason)
        return None

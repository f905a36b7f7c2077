"""One book at work: its strategy's advice on a day's symbols."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trader_core.api.bars import Series
from trader_core.api.decision import Decision
from trader_core.books.book import Book
from trader_core.books.limits import Gate
from trader_core.books.simulator import Costs
from trader_core.books.step import Proposal
from trader_core.journal.books import Recorder
from trader_core.journal.calls import Answer
from trader_core.market.snapshot import Snapshot
from trader_core.prompting.facts import dump
from trader_core.prompting.template import BOOK_KEYS
from trader_core.running.moment import BookMoment, decide
from trader_core.running.signals import Signals
from trader_core.setup.plans import BookPlan

_NO_SIGNAL = Decision("hold", "No signal")
_NO_STUDY: tuple[int, Mapping[str, Series]] = (0, {})


@dataclass(slots=True)
class Desk:
    name: str
    book: Book
    recorder: Recorder
    plan: BookPlan | None
    """None for a book that cannot decide. Its orders and stops go on."""
    live: bool = False
    _signals: Signals | None = None

    def flagged(self, snapshot: Snapshot, gate: Gate) -> list[str]:
        """The symbols with a bar today that the study finds worth a look, held ones first."""
        signals, index = self._studied(snapshot, gate), snapshot.index[gate.day]
        held, column, exits = self.book.positions, snapshot.column, signals.exits[index].tobytes()
        entries = map(snapshot.symbols.__getitem__, signals.entries[index].nonzero()[0].tolist())
        return sorted([symbol for symbol in held if exits[column[symbol]]]) + [
            symbol for symbol in entries if symbol not in held and symbol in gate.universe
        ]

    def propose(
        self,
        snapshot: Snapshot,
        gate: Gate,
        flagged: Sequence[str],
        answers: Mapping[str, Answer],
        ids: Iterator[int],
        unflagged: Collection[str] | None,
    ) -> list[Proposal]:
        """Without `unflagged`, a rule's routine HOLDs and its readings are left out."""
        assert self.plan
        strategy, book, signals = self.plan.strategy, self.book, self._studied(snapshot, gate)
        rows, column, prices = (
            snapshot.rows[snapshot.index[gate.day]],
            snapshot.column,
            snapshot.prices,
        )
        proposals = []
        for symbol in [*flagged, *(unflagged or ())]:
            row, answer = rows.item(column[symbol]), answers.get(symbol)
            study = signals.columns.get(symbol, _NO_STUDY)
            advice = answer.decision if answer else None
            moment = BookMoment(symbol, prices[symbol], row, study, book, gate, advice)
            close = moment.close
            if symbol in signals.errors:
                decision = Decision.faulted("strategy_error", signals.errors[symbol])
            elif unflagged and symbol in unflagged:
                decision = _NO_SIGNAL
            elif advice and advice.fault:
                decision = advice
            else:
                decision = decide(strategy, moment)
            if answer:
                proposals.append(Proposal(next(ids), symbol, decision, close, answer.call))
            elif unflagged is not None:
                readings = dump(moment.readings())
                proposals.append(Proposal(next(ids), symbol, decision, close, None, readings))
            elif decision.action != "hold" or decision.fault:
                proposals.append(Proposal(next(ids), symbol, decision, close))
        return proposals

    def can_ask(self, symbol: str) -> bool:
        return self._signals is not None and symbol not in self._signals.errors

    def setup(self, costs: Costs) -> dict[str, Any]:
        """All that makes one stretch of this book comparable with another."""
        assert self.plan
        strategy, template, endpoint = self.plan.strategy, self.plan.template, self.plan.endpoint
        settings = strategy.config.model_dump(mode="json", exclude=BOOK_KEYS if template else None)
        setup = {
            "live": self.live,
            "strategy": strategy.stamp(),
            "settings": settings,
            "limits": {k: v if v is None else float(v) for k, v in self.plan.limits},
            "costs": [costs.slippage, float(costs.commission)],
            "model": endpoint and endpoint.record(),
            "template_id": template and template.id,
            "stamps": template and template.stamps(),
        }
        return dict(json.loads(dump(setup)))

    def _studied(self, snapshot: Snapshot, gate: Gate) -> Signals:
        if self._signals is None:
            assert self.plan
            self._signals = Signals(self.plan.strategy, snapshot, snapshot.index[gate.day])
        return self._signals

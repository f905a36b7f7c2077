"""One book at work: its strategy's advice on a day's symbols."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trader_core.api.decision import Decision
from trader_core.books.book import Book
from trader_core.books.limits import Gate
from trader_core.books.sizing import Proposal
from trader_core.books.valuation import Watch
from trader_core.common.json_text import dump
from trader_core.config.setup import BookPlan
from trader_core.deciders.moment import BookMoment, Scene, decide
from trader_core.deciders.studies import Signals
from trader_core.execution.simulated import Costs
from trader_core.journal.books import Recorder
from trader_core.journal.calls import Answer
from trader_core.market.snapshot import Snapshot
from trader_core.prompt.template import BOOK_KEYS

_NO_SIGNAL = Decision("hold", "No signal")


@dataclass(slots=True)
class Desk:
    name: str
    book: Book
    recorder: Recorder
    plan: BookPlan | None
    """None for a book that cannot decide. Its orders and stops go on."""
    live: bool = False
    watch: Watch | None = None
    """The simulator's, while one is at work on this book."""
    _signals: Signals | None = None

    def flagged(self, snapshot: Snapshot, gate: Gate) -> list[str]:
        """The symbols with a bar today that the study finds worth a look, held ones first."""
        signals, index = self._studied(snapshot, gate), snapshot.index[gate.day]
        held, symbols = (self.watch or Watch(self.book, snapshot.column)).held, snapshot.symbols
        exits = (signals.exits[index] & held).nonzero()[0].tolist()
        entries = (signals.entries[index] & ~held).nonzero()[0].tolist()
        return [symbols[at] for at in exits] + [
            symbols[at] for at in entries if symbols[at] in gate.universe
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
        strategy, signals = self.plan.strategy, self._studied(snapshot, gate)
        index, scene = snapshot.index[gate.day], Scene(snapshot.prices, self.book, gate)
        closes, places, proposals = snapshot.close[index], signals.places[index], []
        for symbol in [*flagged, *(unflagged or ())]:
            at, answer = snapshot.column[symbol], answers.get(symbol)
            close, study = closes.item(at), signals.columns.get(symbol) or {}
            advice = answer.decision if answer else None
            moment = BookMoment(scene, symbol, close, study, places.item(at), advice)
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

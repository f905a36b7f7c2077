"""The caps on what model calls may cost, and the stop when they cannot be paid for."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from decimal import Decimal

from trader_core.api.decision import Decision
from trader_core.api.errors import InputError
from trader_core.config.setup import Endpoint
from trader_core.journal.calls import Answer, Question
from trader_core.prompt.size import estimated_tokens, reply_tokens
from trader_core.prompt.template import ALL_SYMBOLS

STOPPED = ("max_cost", "no_access")
"""The faults of the questions that a backtest or a replay leaves for its repeat."""

Turn = tuple[str, str]
"""A symbol's place in the queue: the day on which it was last asked about, and itself."""


def cost_of(endpoint: Endpoint, question: Question, output_tokens: int) -> Decimal:
    """Return what a call would cost with a reply of that length; 0 if the price is unknown."""
    tokens = estimated_tokens(question.prompt.messages)
    return endpoint.price.of(tokens, output_tokens) if endpoint.price else Decimal(0)


class Cap:
    """The calls and dollars that may still be spent."""

    def __init__(
        self, refusal: Decision, cost: Decimal, calls: float, *, counts_stored: bool = False
    ) -> None:
        self._refusal, self._cost, self._calls = refusal, cost, calls
        self._dearest: dict[tuple[str, bool], Decimal] = {}
        """By model, and by whether the call was about the whole portfolio."""
        self.counts_stored = counts_stored
        """Whether a stored reply uses it up as a new one would."""
        self.reached = False

    def has_room(self, endpoint: Endpoint, question: Question, under_way: Decimal) -> bool:
        """`under_way` is the most that the calls which have not ended yet can cost."""
        return self._fits([(endpoint, 1), *self._reserved(question)], question, under_way)

    def likely_cost(self, endpoint: Endpoint, question: Question) -> Decimal:
        """Return the cost of the model's dearest call so far or, before any, an estimate."""
        if (kind := (endpoint.name, question.symbol == ALL_SYMBOLS)) in self._dearest:
            return self._dearest[kind]
        longest = endpoint.model.config.max_tokens
        return cost_of(endpoint, question, min(reply_tokens(question.prompt), longest))

    def refuse(self, question: Question) -> Decision:
        self.reached = True
        return self._refusal

    def count_call(self) -> None:
        self._calls -= 1

    def charge(self, endpoint: Endpoint, question: Question, answer: Answer) -> None:
        """Take a call's cost off the cap. One that timed out may have been billed too."""
        if answer.cost is not None:
            self._cost -= answer.cost
            kind = endpoint.name, question.symbol == ALL_SYMBOLS
            self._dearest[kind] = max(answer.cost, self._dearest.get(kind) or answer.cost)
        elif answer.reply or answer.decision.fault == "timeout":
            self._cost -= self.likely_cost(endpoint, question)

    def _fits(
        self, calls: Sequence[tuple[Endpoint, int]], question: Question, under_way: Decimal
    ) -> bool:
        cost = sum(count * self.likely_cost(model, question) for model, count in calls)
        return sum(count for _, count in calls) <= self._calls and under_way + cost <= self._cost

    def _reserved(self, question: Question) -> Iterable[tuple[Endpoint, int]]:
        """Return the calls, by model, that must still fit after this one."""
        return ()


class Access(Cap):
    """Has room until a model's key is refused or its credit is spent, and none from then on."""

    def __init__(self) -> None:
        super().__init__(Decision.faulted("no_access", ""), Decimal("Infinity"), math.inf)

    @property
    def cause(self) -> str | None:
        return self._refusal.reason if self.reached else None

    def has_room(self, endpoint: Endpoint, question: Question, under_way: Decimal) -> bool:
        return not self.reached

    def charge(self, endpoint: Endpoint, question: Question, answer: Answer) -> None:
        if answer.denied and not self.reached:
            reason = (
                f"Stopped: see to the key or the credit of [models.{endpoint.name}], and repeat "
                f"the command to go on from here. {answer.decision.reason}"
            )
            self._refusal, self.reached = self._refusal._replace(reason=reason), True


class Demand:
    """What one book will ask about on a day: at first all that it might, and exactly on request."""

    def __init__(
        self,
        endpoint: Endpoint,
        held: Set[str],
        at_most: Set[str],
        exactly: Callable[[], Set[str]],
        turn: Callable[[str], Turn],
    ) -> None:
        self.endpoint, self.held, self._turn = endpoint, held, turn
        self._exactly: Callable[[], Set[str]] | None = exactly
        self._take(at_most)

    def calls_up_to(self, symbol: str) -> int:
        """Count its held symbols, and its others whose turn comes no later than this one's."""
        return self._held_calls + bisect_right(self._others, self._turn(symbol))

    def make_exact(self) -> None:
        if self._exactly:
            self._take(self._exactly())
            self._exactly = None

    def _take(self, symbols: Set[str]) -> None:
        self._held_calls = len(symbols & self.held)
        self._others = sorted(map(self._turn, symbols - self.held))


class DailyCap(Cap):
    """The cap of [budget], which all books share.

    Held symbols are served first, in every book. Any other symbol is served in all the books that
    want it or in none, so that no book looks worse for deciding later. Those that have waited
    longest go first, so that each gets its turn.
    """

    def __init__(
        self, cost: Decimal, calls: int, last_asked: Mapping[str, str], *, counts_stored: bool
    ) -> None:
        reason = (
            "The day's cap on model calls or cost is used up. Raise it in [budget], and run again."
        )
        refusal = Decision.faulted("spending_cap", reason)
        super().__init__(refusal, max(cost, Decimal(0)), calls, counts_stored=counts_stored)
        self._demand: dict[str, Demand] = {}
        self._last_asked = last_asked
        self._short_from: Turn | None = None

    def turn(self, symbol: str) -> Turn:
        return self._last_asked.get(symbol, ""), symbol

    def announce(self, book: str, demand: Demand) -> None:
        """Books announce in the order in which they decide."""
        self._demand[book] = demand

    def has_room(self, endpoint: Endpoint, question: Question, under_way: Decimal) -> bool:
        """A later book's plugin is consulted only if the answer depends on it."""
        if self._is_short(question):
            return False
        if super().has_room(endpoint, question, under_way):
            return True
        if under_way:  # The caller will wait for those calls, and ask again.
            return False
        for demand in self._later(question):
            demand.make_exact()
        return super().has_room(endpoint, question, under_way)

    def has_room_early(self, question: Question, under_way: Decimal) -> bool:
        """Tell whether a call fits before its book's turn, whatever all books may yet ask first."""
        calls = [(d.endpoint, d.calls_up_to(question.symbol)) for d in self._demand.values()]
        return not self._is_short(question) and self._fits(calls, question, under_way)

    def refuse(self, question: Question) -> Decision:
        if not self._is_held(question):
            turn = self.turn(question.symbol)
            self._short_from = min(turn, self._short_from or turn)
        return super().refuse(question)

    def _is_short(self, question: Question) -> bool:
        short = self._short_from is not None and self.turn(question.symbol) >= self._short_from
        return short and not self._is_held(question)

    def _is_held(self, question: Question) -> bool:
        return question.symbol in self._demand[question.book].held

    def _later(self, question: Question) -> list[Demand]:
        """Return the demands that a call must leave room for. One on a held symbol has none."""
        position = list(self._demand).index(question.book)
        return [] if self._is_held(question) else list(self._demand.values())[position + 1 :]

    def _reserved(self, question: Question) -> list[tuple[Endpoint, int]]:
        return [(d.endpoint, d.calls_up_to(question.symbol)) for d in self._later(question)]


def total_cap(max_cost: Decimal, endpoints: Iterable[Endpoint]) -> Cap:
    """Return the cap of --max-cost, which counts only new calls."""
    for endpoint in endpoints:
        if endpoint.price is None:
            raise InputError(
                f"--max-cost needs the price of {endpoint.name}. "
                f"Set input_price and output_price in [models.{endpoint.name}]."
            )
    reason = f"Stopped at --max-cost {max_cost}. Repeat the command to go on from here."
    return Cap(Decision.faulted("max_cost", reason), max_cost, math.inf)

"""The caps on what model calls may cost."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from trader_core.api.decision import Decision
from trader_core.api.errors import InputError
from trader_core.config.setup import Endpoint
from trader_core.journal.calls import Answer, Question
from trader_core.prompt.template import Messages

CHARS_PER_TOKEN = 3  # Prompts are dense with figures, which take more tokens than prose.
ASSUMED_REPLY_TOKENS = 400


def estimated_tokens(messages: Messages) -> int:
    return (len(messages.system) + len(messages.user)) // CHARS_PER_TOKEN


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
        self._dearest: dict[str, Decimal] = {}
        self.counts_stored = counts_stored
        """Whether a stored reply uses it up as a new one would."""
        self.reached = False

    def has_room(self, endpoint: Endpoint, question: Question, under_way: Decimal) -> bool:
        """`under_way` is the most that the calls which have not ended yet can cost."""
        calls = [(endpoint, 1), *self._reserved(question)]
        cost = sum(count * self.likely_cost(model, question) for model, count in calls)
        return sum(count for _, count in calls) <= self._calls and under_way + cost <= self._cost

    def likely_cost(self, endpoint: Endpoint, question: Question) -> Decimal:
        """Return the cost of the model's dearest call so far or, before any, an estimate."""
        if endpoint.name in self._dearest:
            return self._dearest[endpoint.name]
        longest = endpoint.model.config.max_tokens
        return cost_of(endpoint, question, min(ASSUMED_REPLY_TOKENS, longest))

    def refuse(self, question: Question) -> Decision:
        self.reached = True
        return self._refusal

    def count_call(self) -> None:
        self._calls -= 1

    def charge(self, endpoint: Endpoint, question: Question, answer: Answer) -> None:
        """Take a call's cost off the cap. One that timed out may have been billed too."""
        if answer.cost is not None:
            self._cost -= answer.cost
            self._dearest[endpoint.name] = max(
                answer.cost, self._dearest.get(endpoint.name) or answer.cost
            )
        elif answer.reply or answer.decision.fault == "timeout":
            self._cost -= self.likely_cost(endpoint, question)

    def _reserved(self, question: Question) -> Iterable[tuple[Endpoint, int]]:
        """Return the calls, by model, that must still fit after this one."""
        return ()


class _Demand(NamedTuple):
    endpoint: Endpoint
    held: Collection[str]
    others: Sequence[str]


class DailyCap(Cap):
    """The cap of [budget], which all books share.

    Held symbols are served first, in every book. Any other symbol is served in all the books that
    want it or in none, so that no book looks worse for deciding later.
    """

    def __init__(self, cost: Decimal, calls: int, *, counts_stored: bool) -> None:
        reason = (
            "The day's cap on model calls or cost is used up. Raise it in [budget], and run again."
        )
        refusal = Decision.faulted("spending_cap", reason)
        super().__init__(refusal, max(cost, Decimal(0)), calls, counts_stored=counts_stored)
        self._demand: dict[str, _Demand] = {}
        self._short_from: str | None = None

    def announce(
        self, book: str, endpoint: Endpoint, held: Collection[str], others: Iterable[str]
    ) -> None:
        """Say what a book will ask about. Books announce in the order in which they decide."""
        self._demand[book] = _Demand(endpoint, held, sorted(others))

    def has_room(self, endpoint: Endpoint, question: Question, under_way: Decimal) -> bool:
        short = self._short_from is not None and question.symbol >= self._short_from
        if short and not self._is_held(question):
            return False
        return super().has_room(endpoint, question, under_way)

    def refuse(self, question: Question) -> Decision:
        if not self._is_held(question):
            self._short_from = min(question.symbol, self._short_from or question.symbol)
        return super().refuse(question)

    def _is_held(self, question: Question) -> bool:
        return question.symbol in self._demand[question.book].held

    def _reserved(self, question: Question) -> Iterator[tuple[Endpoint, int]]:
        """Keep room for the later books' held symbols, and for their others up to this one."""
        if self._is_held(question):
            return
        books = list(self._demand)
        for book in books[books.index(question.book) + 1 :]:
            endpoint, held, others = self._demand[book]
            yield endpoint, len(held) + bisect_right(others, question.symbol)


def total_cap(max_cost: Decimal, endpoints: Iterable[Endpoint]) -> Cap:
    """Return the cap of --max-cost, which counts only new calls."""
    for endpoint in endpoints:
        if endpoint.price is None:
            raise InputError(
                f"--max-cost needs the price of {endpoint.name}. "
                f"Set input_price and output_price in [models.{endpoint.name}]."
            )
    reason = f"Stopped at --max-cost {max_cost}. Repeat the command to go on from here."
    return Cap(Decision.faulted("max_cost", reason), max_cost, float("inf"))

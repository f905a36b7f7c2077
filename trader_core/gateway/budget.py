"""The caps on what model calls may cost: the day's, which all books share, and --max-cost."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Protocol

from trader_core.api.decision import Decision
from trader_core.api.errors import InputError
from trader_core.common.fair_order import fair_key
from trader_core.config.schema import BudgetTable
from trader_core.config.setup import Endpoint
from trader_core.gateway.client import priced_answer
from trader_core.journal.calls import Answer, Bill, Question
from trader_core.prompt.size import estimated_tokens, reply_tokens

Subjects = tuple[str, ...]
"""The symbols that one call is about."""
Rank = tuple[int, int | str, str]
"""A call's place in the day's order. Where the cap is short, the lowest are served."""


class BookCalls(Protocol):
    """The calls that one book will make on a day, as the day's cap sees them before its turn."""

    book: str
    endpoint: Endpoint
    served_first: Set[str]
    """A call about any of these symbols goes before all others, as one about a holding does."""
    in_groups: bool
    """Whether it is a forecast, each of whose calls is about a group of symbols."""
    calls_each: int
    """How many calls each of its questions is likely to take, which is 1 but for an agent."""

    @property
    def dearest(self) -> Endpoint:
        """The dearest of its models, at whose price room is kept for its calls."""

    def possible(self) -> Sequence[Subjects]:
        """Return the symbols of each call that the book might make today. This runs no plugin."""

    def planned(self) -> Sequence[Subjects]:
        """Return the symbols of each call that it will make. This may run its strategy's study."""


class BookQuestions(BookCalls, Protocol):
    """A book's calls of a day, whose questions can be built before its turn."""

    def build_ahead(self) -> Future[Sequence[Question]]:
        """Build its questions on another thread. If that fails, there are none until its turn."""


def most_cost_of(endpoint: Endpoint, question: Question) -> Decimal:
    """Return what a call would cost with the longest reply, and its prompt written to a cache."""
    if not endpoint.price:
        return Decimal(0)
    tokens = estimated_tokens(question.prompt.messages)
    return endpoint.price.of(tokens, endpoint.model.config.max_tokens, cache_write_tokens=tokens)


class Cap:
    """The calls and the dollars that may still be spent."""

    def __init__(self, refusal: Decision, cost: Decimal, calls: float = math.inf) -> None:
        self.refusal = refusal
        """The faulted HOLD of a call that does not fit."""
        self._cost = cost
        self._calls = calls
        self._dearest: dict[tuple[str, bool], Decimal] = {}
        """The cost of the dearest call so far, by model and by whether it had several subjects."""
        self._longest_reply = {False: 0, True: 0}
        """The most tokens of any model's reply so far, by whether it had several subjects."""

    def has_room(self, endpoint: Endpoint, question: Question, under_way: Decimal) -> bool:
        """Tell whether a call fits. `under_way` is the most that the unfinished calls can cost."""
        return self._fits([(endpoint, 1)], question, under_way)

    def likely_cost(self, endpoint: Endpoint, question: Question) -> Decimal:
        """Return the most that a call to this model has cost so far or, before any, an estimate.

        Calls about one symbol and calls about several are kept apart.
        """
        dearest = self._dearest.get(_kind_of_call(endpoint, question))
        if dearest is not None:
            return dearest
        if not endpoint.price:
            return Decimal(0)
        reply = max(reply_tokens(question.prompt), self._longest_reply[len(question.subjects) > 1])
        reply = min(reply, endpoint.model.config.max_tokens)
        return endpoint.price.of(estimated_tokens(question.prompt.messages), reply)

    def most_cost(self, endpoint: Endpoint, question: Question) -> Decimal:
        """Return what to set aside for a call: `most_cost_of`, or more if one has cost more."""
        return max(most_cost_of(endpoint, question), self.likely_cost(endpoint, question))

    def refuse(self, question: Question) -> Decision:
        """Return the faulted HOLD for a call that did not fit."""
        return self.refusal

    @property
    def left(self) -> Decimal:
        """The dollars that may still be spent."""
        return self._cost

    def can_pay(self, dollars: Decimal) -> bool:
        """Tell whether so much is left."""
        return dollars <= self._cost

    def pay(self, dollars: Decimal) -> None:
        """Take an amount off the cap."""
        self._cost -= dollars

    def count_call(self, question: Question) -> None:
        """Take one call off the cap. `charge` takes its cost off once that is known."""
        self._calls -= 1

    def charge(self, endpoint: Endpoint, question: Question, answer: Answer) -> None:
        """Take a call's cost off the cap, and an estimate if it was billed an unknown amount.

        A reply from a batch counts at the full price, so that batches change no result.
        """
        if answer.batch and answer.reply:
            answer = priced_answer(answer.reply, endpoint.price)
        self._cost -= answer.cost or 0
        if answer.is_unpriced or (answer.reply and answer.cost is None):
            self._cost -= self.likely_cost(endpoint, question)
        if answer.reply and answer.cost is not None:
            kind = _, has_several = _kind_of_call(endpoint, question)
            self._dearest[kind] = max(answer.cost, self._dearest.get(kind, answer.cost))
            tokens = answer.reply.output_tokens or 0
            self._longest_reply[has_several] = max(tokens, self._longest_reply[has_several])

    def _fits(
        self, calls: Sequence[tuple[Endpoint, int]], question: Question, under_way: Decimal
    ) -> bool:
        """Tell whether `calls` fit, beside unfinished ones that can cost up to `under_way`.

        Each pair is a model and a number of calls to it, which are priced like `question`.
        """
        cost = sum(count * self.likely_cost(endpoint, question) for endpoint, count in calls)
        return sum(count for _, count in calls) <= self._calls and under_way + cost <= self._cost


def _kind_of_call(endpoint: Endpoint, question: Question) -> tuple[str, bool]:
    """Return the model's name, and whether the call is about several symbols."""
    return endpoint.name, len(question.subjects) > 1


class DailyCap(Cap):
    """The cap of [budget], allotted once a day by putting all books' calls into one order.

    A call's rank is its place in that order. Held symbols and the live book's sources come first,
    book by book. Forecasts' groups follow, and then the other symbols, those that have waited
    longest first. A call fits if there is also room for the calls of the same or an earlier rank
    that other books have yet to make. So a symbol is served in all the books that want it or in
    none, and no book looks worse for deciding later.
    """

    def __init__(
        self,
        day: date,
        budget: BudgetTable,
        bills: Sequence[Bill],
        books: Sequence[BookCalls],
        last_asked: Mapping[str, str],
        paid_for: Set[tuple[str, Subjects]],
    ) -> None:
        """`bills` are of the day's earlier calls, and `books` are in the order of deciding.

        `paid_for` has the calls that a dry run has made, whose replies can likely be reused.
        """
        reason = (
            "The day's cap on model calls or cost is used up. Raise it in [budget], and run again."
        )
        spent = sum(Decimal(bill.cost or 0) for bill in bills)
        super().__init__(
            Decision.faulted("spending_cap", reason),
            cost=max(budget.daily_cost - spent, Decimal(0)),
            calls=budget.daily_calls - len(bills),
        )
        self._day = day
        self._books = {one.book: one for one in books}
        self._unpriced = Counter(b.book for b in bills if b.is_unpriced and b.book in self._books)
        """By book, how many calls of earlier runs may have been billed an unknown amount."""
        self._position = {name: number for number, name in enumerate(self._books)}
        self._last_asked = last_asked
        self._paid_for = paid_for
        self._open = {one.book: self._ranks(one.book, one.possible()) for one in books}
        """For each book whose turn is not over, the ranks of the calls that it has yet to make."""
        self._not_planned = set(self._books)
        self._first_refused: Rank | None = None

    def rank(self, book: str, subjects: Subjects) -> Rank:
        """Return the sort key of a book's call about these symbols. The lowest is served first.

        For a holding it is (0, the book's position, ""), for a forecast's group (1, "", a hash),
        and otherwise (2, the day on which the symbol was last asked about, the symbol).
        """
        if not self._books[book].served_first.isdisjoint(subjects):
            return 0, self._position[book], ""
        if self._books[book].in_groups:
            return 1, "", fair_key(" ".join(subjects), self._day)
        return 2, self._last_asked.get(subjects[0], ""), subjects[0]

    def is_after(self, other: BookCalls, book: str) -> bool:
        """Tell whether the other book decides later than this one."""
        return self._position[other.book] > self._position[book]

    def expect(self, book: str, questions: Iterable[Question]) -> None:
        """Keep room for just these calls of a book, in place of all that it might have made."""
        self._open[book] = self._ranks(book, (question.subjects for question in questions))
        self._not_planned.discard(book)

    def begin_turn(self, book: str, questions: Iterable[Question]) -> None:
        """Start a book's turn: keep room for just these calls of it, and none for earlier books."""
        for earlier in list(self._books)[: self._position[book]]:
            self._open.pop(earlier, None)
        self.expect(book, questions)

    def has_room(self, endpoint: Endpoint, question: Question, under_way: Decimal) -> bool:
        """Tell whether the deciding book's call fits, after other books' calls up to its rank.

        Room is kept for all that they might ask. If it is short while no call is under way, their
        strategies are run, once, to find out what they will ask.
        """
        if self._is_past_a_refusal(question):
            return False
        if not under_way and not self._fits_in_order(endpoint, question, under_way):
            for book in [book for book in self._open if book in self._not_planned]:
                planned = self._books[book].planned()
                unpaid = [call for call in planned if (book, call) not in self._paid_for]
                self._open[book] = self._ranks(book, unpaid)
            self._not_planned.clear()
        return self._fits_in_order(endpoint, question, under_way)

    def has_room_ahead(self, question: Question, under_way: Decimal) -> bool:
        """Tell whether a call can be sent before its book's turn.

        There must be room for every call up to its rank that any book may still make.
        """
        calls = self._open_calls_up_to(question, self._open)
        return not self._is_past_a_refusal(question) and self._fits(calls, question, under_way)

    def count_call(self, question: Question) -> None:
        """Take one call off the cap, and off those that its book has yet to make."""
        super().count_call(question)
        ranks, rank = self._open[question.book], self.rank(question.book, question.subjects)
        if rank in ranks:
            ranks.remove(rank)

    def refuse(self, question: Question) -> Decision:
        """Return the faulted HOLD for a call that did not fit.

        Unless it is about a holding, all calls of the same or a later rank are refused from now on.
        """
        rank = self.rank(question.book, question.subjects)
        is_held = rank[0] == 0
        if not is_held:
            self._first_refused = min(rank, self._first_refused or rank)
        return super().refuse(question)

    def _fits(
        self, calls: Sequence[tuple[Endpoint, int]], question: Question, under_way: Decimal
    ) -> bool:
        """Tell whether `calls` fit, also beside the likely cost of the earlier, unpriced ones."""
        for book, count in self._unpriced.items():
            under_way += count * self.likely_cost(self._books[book].endpoint, question)
        return super()._fits(calls, question, under_way)

    def _ranks(self, book: str, calls: Iterable[Subjects]) -> list[Rank]:
        """Return the sort key (`rank`) of each of a book's calls, the first to be served first."""
        each = self._books[book].calls_each
        return sorted(self.rank(book, one) for one in calls for _ in range(each))

    def _is_past_a_refusal(self, question: Question) -> bool:
        """Tell whether a call of the same or an earlier rank, on no holding, has been refused."""
        refused = self._first_refused
        return refused is not None and self.rank(question.book, question.subjects) >= refused

    def _fits_in_order(self, endpoint: Endpoint, question: Question, under_way: Decimal) -> bool:
        """Tell whether the call fits with those up to its rank that other books may still make."""
        others = [book for book in self._open if book != question.book]
        later = self._books[question.book].dearest, question.calls_left - 1
        calls = [(endpoint, 1), later, *self._open_calls_up_to(question, others)]
        return self._fits(calls, question, under_way)

    def _open_calls_up_to(
        self, question: Question, books: Iterable[str]
    ) -> list[tuple[Endpoint, int]]:
        """Return each book's model, and how many calls up to this one's rank it may still make."""
        rank = self.rank(question.book, question.subjects)
        return [(self._books[b].dearest, bisect_right(self._open[b], rank)) for b in books]


@dataclass(slots=True)
class BuiltCalls:
    """A forecast's questions of one day, built before any has been asked. It is a `BookCalls`."""

    book: str
    endpoint: Endpoint
    served_first: Set[str]
    questions: Sequence[Question]
    in_groups: bool = True
    calls_each: int = 1

    @property
    def dearest(self) -> Endpoint:
        """Its only model."""
        return self.endpoint

    def possible(self) -> Sequence[Subjects]:
        """Return the symbols of each question."""
        return [question.subjects for question in self.questions]

    planned = possible


def within_the_day(
    day: date,
    budget: BudgetTable,
    books: Sequence[BuiltCalls],
    stored: Callable[[Endpoint, Question], Answer | None],
) -> Iterator[tuple[Endpoint, Question]]:
    """Yield a backtest's questions of a day that have no `stored` reply, and fit the day's cap.

    They fit whatever their replies cost. Once those are stored, there may be room for more.
    """
    cap = DailyCap(day, budget, [], books, {}, set())
    under_way = Decimal(0)
    for book in books:
        endpoint = book.endpoint
        cap.begin_turn(book.book, book.questions)
        for question in sorted(book.questions, key=lambda one: cap.rank(one.book, one.subjects)):
            if not cap.has_room(endpoint, question, Decimal(0)):
                cap.refuse(question)
                continue
            if not cap.has_room(endpoint, question, under_way):
                return
            cap.count_call(question)
            if answer := stored(endpoint, question):
                cap.charge(endpoint, question, answer)
            else:
                under_way += cap.most_cost(endpoint, question)
                yield endpoint, question


def total_cap(max_cost: Decimal | None, endpoints: Iterable[Endpoint]) -> Cap | None:
    """Return the cap of --max-cost, if one was given. Refuse a model whose price is unknown."""
    if max_cost is None:
        return None
    for endpoint in endpoints:
        if endpoint.price is None:
            raise InputError(
                f"--max-cost needs the price of {endpoint.name}. "
                f"Set input_price and output_price in [models.{endpoint.name}]."
            )
    reason = f"Stopped at --max-cost {max_cost}. Repeat the command to go on from here."
    return Cap(Decision.faulted("max_cost", reason), max_cost)

"""Estimates what model calls will cost, and gets the user's consent to that."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal

import numpy as np

from trader_core.api.errors import InputError
from trader_core.api.secrets import describe
from trader_core.common.problems import FatalError
from trader_core.config.setup import Endpoint
from trader_core.journal.conversations import CallSize, Measured
from trader_core.prompt.size import ASSUMED_REPLY_TOKENS

CENT = Decimal("0.01")


@dataclass(frozen=True, slots=True)
class Estimate:
    """The most new calls that a piece of work can take, and their likely cost."""

    model: str
    calls: int
    cost: Decimal | None
    """In dollars; None where the price is unknown."""
    book: str | None = None
    sessions: int = 1
    """How many trading days the work spans. Only the estimate of one day of runs sets it."""
    in_batches: bool = False
    """Whether the calls go through the provider's batches. `cost` is then at their price."""
    basis: str | None = None
    """For an agent, a phrase on how many calls each decision is taken to make."""

    def __str__(self) -> str:
        who = f"{self.book} ({self.model})" if self.book else self.model
        how = ", in batches" if self.in_batches else ""
        how += f", at {self.basis}" if self.basis else ""
        return f"{who}: {_calls_and_cost(self.calls, self.cost)}{how}"

    def cut_to(self, calls: int) -> "Estimate":
        """Return it with no more than so many calls, and their share of its cost."""
        if self.calls <= calls:
            return self
        return replace(self, calls=calls, cost=self.cost and self.cost * calls / self.calls)

    def at_batch_price(self, endpoint: Endpoint) -> "Estimate":
        """Return it at the price of the model's batches if it uses them, and else as it is."""
        if not endpoint.uses_batches or self.basis:
            return self
        return replace(self, cost=self.cost and self.cost * endpoint.discount, in_batches=True)


class Estimates(list[Estimate]):
    """One for each book of a backtest, or model of a replay. As text it has a line for each."""

    def __init__(self, estimates: Sequence[Estimate] = (), days: Sequence[date] = ()) -> None:
        super().__init__(estimates)
        self.days = days
        """All the days on which a backtest decides, also those whose replies are stored."""
        self.notes: list[str] = []
        """What the work can show, and what it cannot."""

    def __str__(self) -> str:
        lines = [f"Estimate for {estimate}" for estimate in self]
        if len(self) > 1:
            calls, cost = sum(one.calls for one in self), total_cost([one.cost for one in self])
            lines.append(f"Total: {_calls_and_cost(calls, cost)}")
        return "\n".join([*lines, *self.notes])

    def cost_for(self, sessions: int) -> Decimal | None:
        """Return what the work would cost over that many trading days; None if it is unknown."""
        return total_cost([e.cost and e.cost * sessions / e.sessions for e in self])


def total_cost(costs: Sequence[Decimal | None]) -> Decimal | None:
    """Add the costs up. If one is unknown, so is the total."""
    return None if None in costs else sum(filter(None, costs), Decimal(0))


def _calls_and_cost(calls: int, cost: Decimal | None) -> str:
    """Return a phrase such as "up to 24 calls, cost about $0.10"."""
    if cost is None:
        dollars = "n/a (a price is not known)"
    elif 0 < cost < CENT:
        dollars = f"under ${CENT}"
    else:
        dollars = f"about ${cost:,.2f}"
    noun = "call" if calls == 1 else "calls"
    return f"up to {calls:,} {noun}, cost {dollars}"


Confirm = Callable[[Estimates], bool]
"""Is shown the estimates before any money is spent. Only a result of True lets that happen."""


def require_consent(
    confirm: Confirm, estimates: Sequence[Estimate], days: Sequence[date] = ()
) -> None:
    """Show the estimates to `confirm`, and raise `FatalError` unless it agrees."""
    try:
        agreed = confirm(Estimates(estimates, days))
    except Exception as error:
        raise FatalError(
            str(error) if isinstance(error, InputError) else describe(error)
        ) from error
    if not isinstance(agreed, bool | np.bool_) or not agreed:
        raise FatalError("Not confirmed, so no more calls were made.")


def estimate(
    endpoint: Endpoint,
    prompt_tokens: Iterable[tuple[int, int]],
    reply_tokens: float | None,
    book: str | None = None,
) -> Estimate:
    """Return the estimate for calls, given as pairs of a prompt's tokens and a number of calls.

    `reply_tokens` is the mean length of the model's latest replies, if there are any. Each prompt
    is priced by itself, since a long one can have a dearer rate.
    """
    sizes, price = list(prompt_tokens), endpoint.price
    reply = round(reply_tokens or ASSUMED_REPLY_TOKENS)
    cost = None
    if price:
        cost = sum((calls * price.of(tokens, reply) for tokens, calls in sizes), Decimal(0))
    return Estimate(endpoint.name, sum(calls for _, calls in sizes), cost, book)


def agents_estimate(
    endpoints: Sequence[Endpoint],
    decisions: int,
    measured: Measured,
    max_calls: int,
    tokens: tuple[int, float | None],
    book: str | None = None,
) -> Estimate:
    """Return the estimate for so many decisions of an agent, whose own model comes first.

    Each takes what its `measured` ones did on average or, without any, `max_calls` calls to its
    dearest model. `tokens` are those of its prompt and its reply, for calls of an unknown size.
    """
    usual_in, usual_out = tokens[0], round(tokens[1] or ASSUMED_REPLY_TOKENS)
    by_name = {endpoint.name: endpoint for endpoint in endpoints}

    def cost_of(call: CallSize) -> Decimal | None:
        price = by_name.get(call.model, endpoints[0]).price
        tokens = call.input_tokens or usual_in, call.output_tokens or usual_out
        return price.of(*tokens) if price else None

    if measured:
        calls = [call for conversation in measured for call in conversation]
        each, total = len(calls) / len(measured), total_cost(list(map(cost_of, calls)))
        cost = total and total / len(measured)
        basis = f"the {each:.3g} calls a decision that were measured"
    else:
        costs = [cost_of(CallSize(name, None, None)) for name in by_name]
        each = max_calls
        cost = None if None in costs else max_calls * max(filter(None, costs), default=Decimal(0))
        basis = f"max_calls = {max_calls} for each decision"
    names = " and ".join(by_name)
    return Estimate(
        names, math.ceil(decisions * each), cost and cost * decisions, book, basis=basis
    )

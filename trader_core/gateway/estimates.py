"""Estimates what model calls will cost, and gets the user's consent to that."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from statistics import fmean
from typing import NamedTuple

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


class AgentsWork(NamedTuple):
    """How many decisions an agent is to make, and how large each is."""

    decisions: int
    symbols: float
    prompt_tokens: int
    reply_tokens: float | None
    """These two stand in for calls whose size is not known."""


def agents_estimate(
    endpoints: Sequence[Endpoint], work: AgentsWork, measured: Measured, max_calls: int, book: str
) -> Estimate:
    """Return the estimate for an agent, whose own model comes first in `endpoints`.

    A decision takes what the `measured` ones did on average, and more in proportion if it has more
    symbols. Without any, it takes `max_calls` calls to the dearest model.
    """
    usual_in, usual_out = work.prompt_tokens, round(work.reply_tokens or ASSUMED_REPLY_TOKENS)
    by_name = {endpoint.name: endpoint for endpoint in endpoints}

    def cost_of(call: CallSize) -> Decimal | None:
        price = by_name.get(call.model, endpoints[0]).price
        tokens = call.input_tokens or usual_in, call.output_tokens or usual_out
        return price.of(*tokens) if price else None

    if whole := [one for one in measured if one.is_whole]:
        calls = [call for one in whole for call in one.calls]
        growth = max(work.symbols / fmean(one.symbols for one in whole), 1)
        each = min(len(calls) / len(whole) * growth, max_calls)
        total = total_cost(list(map(cost_of, calls)))
        cost = total and total / len(whole) * Decimal(growth)
        basis = f"{each:.3g} calls a decision, going by those so far"
    else:
        costs = [cost_of(CallSize(name, None, None)) for name in by_name]
        each = max_calls
        cost = None if None in costs else max_calls * max(filter(None, costs), default=Decimal(0))
        basis = f"max_calls = {max_calls} for each decision"
    count, cost = math.ceil(work.decisions * each), cost and cost * work.decisions
    return Estimate(" and ".join(by_name), count, cost, book, basis=basis)

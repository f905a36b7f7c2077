"""Estimating what model calls will cost, and capping it."""

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal

from trader_core.api.decision import Decision
from trader_core.api.errors import InputError
from trader_core.config.setup import Endpoint
from trader_core.journal.store import Journal
from trader_core.prompt.template import Messages

CHARS_PER_TOKEN = 3  # Prompts are dense with figures, which take more tokens than prose.
ASSUMED_REPLY_TOKENS = 400


def estimated_tokens(messages: Messages) -> int:
    return (len(messages.system) + len(messages.user)) // CHARS_PER_TOKEN


@dataclass(frozen=True, slots=True)
class Estimate:
    model: str
    calls: int
    cost: Decimal | None
    """None where the price is unknown."""

    def __str__(self) -> str:
        cost = "n/a (its price is not known)" if self.cost is None else f"about ${self.cost:,.2f}"
        return f"{self.model}: up to {self.calls:,} calls, cost {cost}"


def estimate(journal: Journal, endpoint: Endpoint, calls: int, input_tokens: int) -> Estimate:
    """Replies are taken to be as long as this model's latest ones, where there are any."""
    price = endpoint.model.price()
    if price is None:
        return Estimate(endpoint.name, calls, None)
    measured = journal.value(
        "SELECT avg(output_tokens) FROM (SELECT * FROM calls "
        "ORDER BY id DESC LIMIT 500) WHERE model = ?",
        journal.find(endpoint.record()),
    )
    output_tokens = round(calls * (measured or ASSUMED_REPLY_TOKENS))
    return Estimate(endpoint.name, calls, price.of(input_tokens, output_tokens))


@dataclass(slots=True)
class Cap:
    """What may still be spent."""

    refusal: Decision
    cost: Decimal
    calls: float = float("inf")
    reached: bool = False
    counts_stored: bool = False
    """Whether a stored reply uses it up as a new one would."""


def daily_cap(calls: int, cost: Decimal) -> Cap:
    reason = "The day's cap on model calls or cost is used up. Raise it in [budget], and run again."
    return Cap(Decision.faulted("spending_cap", reason), cost, calls)


def total_cap(max_cost: Decimal, endpoints: Iterable[Endpoint]) -> Cap:
    for endpoint in endpoints:
        if endpoint.model.price() is None:
            raise InputError(
                f"--max-cost needs the price of {endpoint.name}. "
                f"Set input_price and output_price in [models.{endpoint.name}]."
            )
    reason = f"Stopped at --max-cost {max_cost}. Repeat the command to go on from here."
    return Cap(Decision.faulted("max_cost", reason), max_cost)


def no_new_calls() -> Cap:
    reason = "A prompt has changed, which would cost new calls. Repeat the command for an estimate."
    return Cap(Decision.faulted("max_cost", reason), Decimal("Infinity"), calls=0)

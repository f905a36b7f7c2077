"""A strategy's advice, and the book's state that it may consider."""

from collections.abc import Mapping, Sequence
from datetime import date
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from pydantic import Field

from trader_core.api.plugin import Settings

Action = Literal["buy", "sell", "hold"]

OUTLOOK_SCHEMA: dict[str, Any] = {"type": "integer", "enum": list(range(-5, 6))}

# Numeric bounds are left out: some services refuse them and others ignore them.
DECISION_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {
        "action": {"type": "string", "enum": ["buy", "sell", "hold"]},
        "confidence": {"type": "number", "description": "From 0 to 1."},
        "reason": {"type": "string"},
        "size_pct": {
            "anyOf": [{"type": "number"}, {"type": "null"}],
            "description": "Above 0 and at most 100, or null for all of it.",
        },
        "outlook": {
            "anyOf": [OUTLOOK_SCHEMA, {"type": "null"}],
            "description": "The coming week against other stocks, from -5 to 5, or null.",
        },
    },
    "required": ["action", "confidence", "reason", "size_pct", "outlook"],
    "additionalProperties": False,
}
"""The default schema of a reply on one symbol.

Strict structured output requires every key, so one that is optional may be null.
"""


def object_schema(properties: Mapping[str, Any]) -> dict[str, Any]:
    """Return the JSON schema of an object that has all these properties and no other."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


class Decision(NamedTuple):
    """Advice on one symbol: `Decision("buy", "RSI 24 is below 30")`."""

    action: Action
    reason: str
    confidence: float | None = None
    """From 0 to 1. If it is given and below the book's `min_confidence`, nothing trades."""
    priority: float | None = None
    """When buys compete, the higher wins."""
    stop: float | None = None
    """A price below the close: the stop of a buy or, on a hold, a higher one for the position."""
    size_pct: float | None = None
    """The percent of the usual size to buy, or of the position to sell: above 0, at most 100."""
    fault: str | None = None
    """The code of the failure, on a HOLD that is no opinion."""
    outlook: float | None = None
    """The view of the symbol against the others, on any scale. It is recorded, and never trades."""
    weight_pct: float | None = None
    """The percent of equity to hold afterwards. A buy raises the holding, a sell lowers it."""

    @classmethod
    def faulted(cls, fault: str, reason: str) -> "Decision":
        """Return a HOLD that stands for a failure. `fault` is its code, such as `timeout`."""
        return cls("hold", reason, fault=fault)


class Holding(NamedTuple):
    """A read-only view of a position, in shares and prices as they trade today."""

    quantity: Decimal
    average_price: Decimal
    stop: Decimal | None
    opened: date | None


class Limits(Settings):
    """What a book may do. Days are trading days, and a limit that is None is off."""

    max_positions: int = Field(
        10,
        ge=1,
        description="The most positions and pending buys. A full buy is equity divided by this.",
    )
    min_confidence: float | None = Field(
        None,
        ge=0,
        le=1,
        description="Blocks a buy or a sale that carries a lower confidence, from 0 to 1.",
    )
    stop_loss_pct: Decimal | None = Field(
        None,
        ge=0,
        lt=100,
        description="Gives each buy a stop this many percent below the close on which it was "
        "decided. 0 means no such stop.",
    )
    min_hold_days: int | None = Field(
        None, ge=0, description="The trading days after an entry until a sale may be decided."
    )
    cooldown_days: int | None = Field(
        None,
        ge=0,
        description="The trading days after an exit until a buy of that symbol may be decided.",
    )
    weekly_trades: int | None = Field(
        None, ge=0, description="Blocks buys once the week has had this many buys and sales."
    )
    max_position_pct: float | None = Field(
        None,
        gt=0,
        le=100,
        description="The largest weight that a decision may ask for, in percent of equity. "
        "Without it, a book that asks a model has 25.",
    )


class GuardChange(NamedTuple):
    """What one guard did to a decision, and why."""

    guard: str
    change: Literal["blocked", "shrunk", "sold", "raised", "refused", "failed"]
    """`refused` means that the core ignored the guard, whose change would have added risk."""
    reason: str
    to: float | None = None
    """The new `size_pct` or, where it has `raised` the stop, the new stop."""


class Permissions(NamedTuple):
    """What the limits and guards permit for one symbol today. A counter that is None is unknown."""

    limits: Limits
    buy_blocked_by: str | None
    """The limit, guard or state that blocks a buy, such as `max_positions`; None if nothing."""
    sell_blocked_by: str | None
    held: bool
    days_held: int | None
    ever_sold: bool
    days_since_exit: int | None
    trades_this_week: int | None
    slots_used: int
    """The positions and pending buys that count against `max_positions`."""
    guards: Sequence[GuardChange] = ()
    """What the guards would do to a full buy or, if the symbol is held, to a hold."""

"""Runs one check, whatever the plugin does."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from trader_core.api.secrets import describe
from trader_core.common.deadlines import DeadlinePassed, within

Check = tuple[str, Callable[[], str | None]]
"""What must hold, and a function that raises unless it does. It may return a remark."""

_REMEDIES = {
    "read-only|WRITEABLE": "It writes to the bars, which all books share. Use bars.close.copy().",
    "'NoneType'.*'(position|permissions|recent)'": 'For `context.book`, set scope = "book".',
    "'NoneType'.*'(quantity|average_price|stop|opened)'": "A position is None while none is held.",
    "decide: AttributeError": "Pass what `study` computes as columns, and not on `self`.",
    "decimal.Decimal": "A position's figures are Decimals; convert them with float().",
    "not a finite number|NaN": "Answer hold where a reading is NaN.",
}


class Failed(Exception):
    """Says what is wrong, and what to change."""


@dataclass(frozen=True, slots=True)
class Result:
    check: str
    passed: bool
    detail: str | None = None


def require(condition: object, message: str) -> None:
    if not condition:
        raise Failed(message)


def outcome_of(check: Check, seconds: float) -> Result:
    name, work = check
    try:
        return Result(name, True, within(seconds, work))
    except Failed as failure:
        return Result(name, False, str(failure))
    except DeadlinePassed as error:
        return Result(
            name, False, f"It hangs: {error}. Give each request a timeout, and each loop an end."
        )
    except Exception as error:
        return Result(name, False, explain(error))


def explain(error: Exception) -> str:
    cause = describe(error)
    return f"It raised {cause}. {remedy(cause) or 'Handle that case.'}"


def remedy(cause: str) -> str:
    """Return advice for the mistakes that authors make most."""
    return next((advice for sign, advice in _REMEDIES.items() if re.search(sign, cause)), "")

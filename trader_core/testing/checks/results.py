"""Runs one check, whatever the plugin does."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from trader_core.api.secrets import describe
from trader_core.common.deadlines import DeadlinePassed, within, within_each_call

Check = tuple[str, Callable[[], str | None]]
"""What must hold, and a function that raises unless it does. It may return a remark."""

STOPPED = "It hangs, or is slow"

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


class NotTested(Exception):
    """Says why a check has shown nothing either way."""


@dataclass(frozen=True, slots=True)
class Result:
    check: str
    passed: bool | None
    """None if it was not tested."""
    detail: str | None = None


def require(condition: object, message: str) -> None:
    if not condition:
        raise Failed(message)


def outcome_of(check: Check, seconds: float, *, for_each_call: bool) -> Result:
    """The limit holds for each call of a strategy or a guard, or else for the whole check."""
    name, work = check
    try:
        run = within_each_call if for_each_call else within
        return Result(name, True, run(seconds, work))
    except Failed as failure:
        return Result(name, False, str(failure))
    except NotTested as cause:
        return Result(name, None, f"not tested: {cause}")
    except DeadlinePassed as error:
        advice = "If it is only slow, raise that limit with --timeout, or `seconds=` in Python."
        return Result(name, False, f"{STOPPED}: {error}. {advice}")
    except (Exception, SystemExit) as error:
        return Result(name, False, explain(error))


def explain(error: BaseException) -> str:
    cause = describe(error)
    return f"It raised {cause}. {remedy(cause) or 'Handle that case.'}"


def remedy(cause: str) -> str:
    """Return advice for the mistakes that authors make most."""
    return next((advice for sign, advice in _REMEDIES.items() if re.search(sign, cause)), "")

"""Runs one check, whatever the plugin does."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from trader_core.api.secrets import describe
from trader_core.common.alarm import within_each_call
from trader_core.common.deadlines import DeadlinePassed, within
from trader_core.common.own_data import CallRefused, CallsOnly, on_behalf_of, unless_it_calls

Check = tuple[str, Callable[[], str | None]]
"""What must hold, and a function that raises unless it does. It may return a remark."""

HANGS = "It hangs, or is slow"

_REMEDIES = {
    "read-only|WRITEABLE": "It writes to the bars, which all books share. Use bars.close.copy().",
    "'NoneType'.*'(position|permissions|recent)'": 'For `context.book`, set scope = "book".',
    "'NoneType'.*'(quantity|average_price|stop|opened)'": "A position is None while none is held.",
    "decide: AttributeError": "Pass what `study` computes as columns, and not on `self`.",
    "decimal.Decimal": "A position's figures are Decimals; convert them with float().",
    "not a finite number|NaN": "Answer hold where a reading is NaN.",
}


class CheckFailed(Exception):
    """A check has failed. The message says what is wrong, and what to change."""


class NotTested(Exception):
    """A check has shown nothing either way. The message says why."""


@dataclass(frozen=True, slots=True)
class CheckResult:
    """The outcome of one check."""

    check: str
    passed: bool | None
    """None if it was not tested."""
    detail: str | None = None


def require(condition: object, message: str) -> None:
    """Fail the check with this message unless the condition holds."""
    if not condition:
        raise CheckFailed(message)


def without_calls(kind: type, checks: Iterable[Check]) -> Iterator[Check]:
    """Wrap the checks, so that each counts as not tested if the plugin reaches outside.

    That is, if the class `kind` tries to open a connection or start a program.
    """

    def run(work: Callable[[], str | None]) -> str | None:
        try:
            return unless_it_calls(kind, lambda: on_behalf_of(CallsOnly(kind), work))
        except CallRefused as refusal:
            raise NotTested(explain_refusal(refusal)) from None

    for name, work in checks:
        yield name, partial(run, work)


def explain_refusal(refusal: CallRefused) -> str:
    """Return why a plugin that calls the outside is not tested, and how to have it tested."""
    return (
        f"{refusal}, and the checks may repeat that hundreds of times. "
        "Allow it with --allow-calls, or `allow_calls=True` in Python"
    )


def run_check(check: Check, seconds: float, *, for_each_call: bool) -> CheckResult:
    """Run one check under a time limit, and return its result, whatever the plugin does.

    The limit is for the whole check or, with `for_each_call`, for each call of the plugin.
    """
    name, work = check
    try:
        run = within_each_call if for_each_call else within
        return CheckResult(name, True, run(seconds, work))
    except CheckFailed as failure:
        return CheckResult(name, False, str(failure))
    except NotTested as cause:
        return CheckResult(name, None, f"not tested: {cause}")
    except DeadlinePassed as error:
        advice = "If it is only slow, raise that limit with --timeout, or `seconds=` in Python."
        return CheckResult(name, False, f"{HANGS}: {error}. {advice}")
    except (Exception, SystemExit) as error:
        return CheckResult(name, False, explain_error(error))


def explain_error(error: BaseException) -> str:
    """Return a message that names a plugin's error, and says what to do about it."""
    cause = describe(error)
    return f"It raised {cause}. {remedy(cause) or 'Handle that case.'}"


def remedy(cause: str) -> str:
    """Return advice if the error text `cause` shows a common mistake of authors, or else ""."""
    return next((advice for sign, advice in _REMEDIES.items() if re.search(sign, cause)), "")

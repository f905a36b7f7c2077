"""Running one check, whatever the plugin does."""

from collections.abc import Callable
from dataclasses import dataclass

from trader_core.api.secrets import describe
from trader_core.prompting.deadline import DeadlinePassed, within

Check = tuple[str, Callable[[], str | None]]
"""What must hold, and a function that raises unless it does. It may return a remark."""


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
    if "read-only" in str(error):
        return "It writes to the bars, which every book shares. Work on a copy: bars.close.copy()."
    return f"It raised {describe(error)}. Handle that case."

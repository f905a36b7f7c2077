"""Tells the observers how a run went."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date
from functools import partial

from trader_core.api.cycle import Cycle, Problem
from trader_core.api.plugin import Settings
from trader_core.api.secrets import describe
from trader_core.common.deadlines import within
from trader_core.config.registry import Observer

Observers = Sequence[tuple[Observer, Settings]]

_OBSERVER_SECONDS = 30


def observed(observers: Observers, today: date, run: Callable[[], Cycle]) -> Cycle:
    """Call `run`, and tell the observers its result, even if it raises.

    Return that result, with a problem added for each observer that failed.
    """
    try:
        cycle = run()
    except Exception as error:
        _notify(observers, Cycle(today, False, [], [Problem("run_failed", describe(error))], []))
        raise
    return replace(cycle, problems=[*cycle.problems, *_notify(observers, cycle)])


def _notify(observers: Observers, cycle: Cycle) -> list[Problem]:
    """Call each observer within its time limit, and return a problem for each that failed."""
    problems = []
    for observer, config in observers:
        try:
            within(_OBSERVER_SECONDS, partial(observer.call, cycle=cycle, config=config))
        except Exception as error:
            message = f"Observer {observer.source}: {describe(error)}"
            problems.append(Problem("observer_failed", message))
    return problems

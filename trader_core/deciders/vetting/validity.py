"""Finds what makes a backtest invalid: chance, hidden state, look-ahead or wrong `price_columns`.

Each can look like those after it, so they are sought in that order, and only the first is named.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

from trader_core.api.allocation import PortfolioStrategy
from trader_core.api.bars import Bars
from trader_core.api.cycle import Problem
from trader_core.api.guard import Guard
from trader_core.api.strategy import Strategy
from trader_core.deciders.studies import Readings
from trader_core.deciders.vetting.lookahead import find_lookahead, first_difference
from trader_core.deciders.vetting.scale import find_dependence_on_scale
from trader_core.deciders.vetting.scenario import Scenario, method_of
from trader_core.deciders.vetting.state import SavedState, random_state

T = TypeVar("T")

_DAYS = 60
_REPEATS = 12
_CUTS = 8


def find_invalidity(original: Strategy | Guard, scenarios: Sequence[Scenario]) -> Problem | None:
    """Return the first thing that makes the plugin's backtest invalid, or None.

    A new instance is tried, so that the one which will trade has seen nothing.
    """
    plugin = type(original)(original.config)
    scenario = scenarios[0]
    untouched = SavedState(plugin)
    untouched.clear_caches()
    if problem := _find_unrepeatable(
        plugin, "`study`", lambda _: scenario.study(plugin), _same_study
    ):
        return problem
    study = scenario.study(plugin)
    cases = scenario.cases(plugin, study, _DAYS)
    cases += cases[:1] * _REPEATS

    def answers(step: int) -> object:
        return scenario.answers(plugin, study, cases[::step])[::step]

    method = method_of(plugin)
    problem = _find_unrepeatable(plugin, method, answers, lambda a, b: a == b)
    if problem or isinstance(plugin, Guard):
        return problem
    if isinstance(plugin, PortfolioStrategy):  # Asking it has had other symbols studied.
        scenario.study(plugin)
    if _study_leaks_data(plugin, scenario, study, untouched):
        return Problem(
            "hidden_state",
            f"{plugin.stamp()} keeps hidden state: `study` hands data to {method} outside its "
            f"Study, so {method} gets that of another symbol or of later days. Return it as a "
            "column, and read that.",
        )
    for one in scenarios:
        if message := find_lookahead(plugin, one.bars):
            return Problem("look_ahead", message)
    for one in scenarios:
        if message := find_dependence_on_scale(plugin, one.bars):
            return Problem("price_columns", message)
    return None


def _find_unrepeatable(
    plugin: Strategy | Guard, method: str, work: Callable[[int], T], same: Callable[[T, T], bool]
) -> Problem | None:
    """Run `work` three times, and return a problem of chance or hidden state in `method`, or None.

    There is one if the results are not the `same`, or if unseeded random numbers were drawn. `work`
    gets 1 to go through its days forwards, and -1 to go backwards.
    """
    before = random_state()
    state = SavedState(plugin)
    first = work(1)
    between = random_state()
    is_same = same(first, work(-1)) and same(first, work(1))
    # One that seeds the shared generator itself leaves it in the same state each time.
    is_unseeded = between not in (before, random_state())
    if is_same and not is_unseeded:
        return None
    if is_unseeded or not state.has_changed():
        return Problem(
            "chance",
            f"{plugin.stamp()} depends on chance: {method} draws random numbers or reads the "
            "clock, so no two backtests would agree. Seed a generator with text, as in "
            'random.Random(f"{moment.symbol} {moment.day}").',
        )
    return Problem(
        "hidden_state",
        f"{plugin.stamp()} keeps hidden state: what {method} answers depends on its earlier "
        "calls, of which a daily run has none. Keep no state: `moment.book` has the book's own.",
    )


def _same_study(a: Readings, b: Readings) -> bool:
    return first_difference(a, b, slice(None), slice(None)) is None


def _study_leaks_data(
    strategy: Strategy, scenario: Scenario, study: Readings, untouched: SavedState
) -> bool:
    """Tell whether `study` passes data to `decide` in another way than through its result.

    Then the answers change with what was studied last, or when the plugin's variables are reset to
    `untouched`, their state before any study.
    """
    bars = scenario.bars
    cases = scenario.cases(strategy, study, _DAYS)
    usual = scenario.answers(strategy, study, cases)
    with untouched.restored():
        if scenario.answers(strategy, study, cases) != usual:
            return True
    backwards = Bars(bars.dates, *(column[::-1] for column in bars.columns()))
    cut_short = [bars[: row + 1] for row, _ in cases[:: len(cases) // _CUTS + 1]]
    for other in (*cut_short, backwards):
        try:
            scenario.with_bars(other).study(strategy)
        except Exception:
            continue  # Failing on a short history is a fault of another kind.
        known = [
            n for n, (row, _) in enumerate(cases) if row == len(other) - 1 or other is backwards
        ]
        if scenario.answers(strategy, study, [cases[n] for n in known]) != [
            usual[n] for n in known
        ]:
            return True
    return False

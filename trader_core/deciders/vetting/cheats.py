"""Finds what makes a backtest worthless: chance, hidden state or look-ahead. It names only one.

Each would pass for those after it, so they are sought in that order.
"""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeVar

from trader_core.api.allocation import PortfolioStrategy
from trader_core.api.bars import Bars
from trader_core.api.guard import Guard
from trader_core.api.strategy import Strategy
from trader_core.deciders.studies import Readings
from trader_core.deciders.vetting.bench import Bench, method_of
from trader_core.deciders.vetting.lookahead import differences, find_lookahead
from trader_core.deciders.vetting.state import State, draws

T = TypeVar("T")

_DAYS, _REPEATS, _CUTS = 60, 12, 8


class Cheat(NamedTuple):
    code: Literal["chance", "hidden_state", "look_ahead"]
    message: str


def find_cheat(original: Strategy | Guard, benches: Sequence[Bench]) -> Cheat | None:
    """Try a new instance, so that the one which will trade has seen nothing."""
    plugin, bench = type(original)(original.config), benches[0]
    untouched = State(plugin)
    untouched.clear_caches()
    if cheat := _unrepeatable(plugin, "study", lambda _: bench.study(plugin), _same_study):
        return cheat
    study = bench.study(plugin)
    cases = bench.cases(plugin, study, _DAYS)
    cases += cases[:1] * _REPEATS

    def answers(step: int) -> object:
        return bench.answers(plugin, study, cases[::step])[::step]

    cheat = _unrepeatable(plugin, method := method_of(plugin), answers, lambda a, b: a == b)
    if cheat or isinstance(plugin, Guard):
        return cheat
    if isinstance(plugin, PortfolioStrategy):  # Asking it has had other symbols studied.
        bench.study(plugin)
    if _hands_over(plugin, bench, study, untouched):
        return Cheat(
            "hidden_state",
            f"{plugin.stamp()} keeps hidden state: `study` hands data to `{method}` outside its "
            f"Study, so `{method}` gets that of another symbol or of later days. Return it as a "
            "column, and read that.",
        )
    for one in benches:
        if message := find_lookahead(plugin, one.bars):
            return Cheat("look_ahead", message)
    return None


def _unrepeatable(
    plugin: Strategy | Guard, method: str, work: Callable[[int], T], same: Callable[[T, T], bool]
) -> Cheat | None:
    """`work` gets 1, and then -1, for the order in which to go through its days."""
    before, state = draws(), State(plugin)
    first, between = work(1), draws()
    is_same = same(first, work(-1)) and same(first, work(1))
    is_unseeded = before != between != draws()  # One that seeds itself ends where it ended before.
    if is_same and not is_unseeded:
        return None
    if is_unseeded or not state.has_changed():
        return Cheat(
            "chance",
            f"{plugin.stamp()} depends on chance: `{method}` draws random numbers or reads the "
            "clock, so no two backtests would agree. Seed a generator with text, as in "
            'random.Random(f"{moment.symbol} {moment.day}").',
        )
    return Cheat(
        "hidden_state",
        f"{plugin.stamp()} keeps hidden state: what `{method}` answers depends on its earlier "
        "calls, of which a daily run has none. Keep no state: `moment.book` has the book's own.",
    )


def _same_study(a: Readings, b: Readings) -> bool:
    return not any(differences(a, b, slice(None), slice(None)))


def _hands_over(strategy: Strategy, bench: Bench, study: Readings, untouched: State) -> bool:
    """Tell whether `decide` changes with what was studied last, or when that is forgotten."""
    bars, cases = bench.bars, bench.cases(strategy, study, _DAYS)
    usual = bench.answers(strategy, study, cases)
    with untouched.restored():
        if bench.answers(strategy, study, cases) != usual:
            return True
    backwards = Bars(bars.dates, *(column[::-1] for column in bars.columns()))
    for other in (*(bars[: row + 1] for row, _ in cases[:: len(cases) // _CUTS + 1]), backwards):
        try:
            bench.with_bars(other).study(strategy)
        except Exception:
            continue  # Failing on a short history is a fault of another kind.
        known = [
            n for n, (row, _) in enumerate(cases) if row == len(other) - 1 or other is backwards
        ]
        if bench.answers(strategy, study, [cases[n] for n in known]) != [usual[n] for n in known]:
            return True
    return False

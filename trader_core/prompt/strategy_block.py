"""The prompt block that every rule strategy contributes."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

import numpy as np

from trader_core.api.bars import Bars
from trader_core.api.section import Context, Facts, Section
from trader_core.api.strategy import MIN_WARMUP, Strategy, warmup_of


def section_of(kind: type[Strategy]) -> type[Section]:
    """Return a section class that shows a rule's latest indicators, as its `explain` words them."""

    class StrategyBlock(Section):
        """The block of one rule strategy."""

        name = kind.name
        version = kind.version
        Config = kind.Config
        uses = ()
        added_settings = vars(kind).get("added_settings", ())
        fingerprint_with_added = vars(kind).get("fingerprint_with_added")

        @cached_property
        def strategy(self) -> Strategy:
            return kind(self.config)

        @cached_property
        def samples(self) -> list[Facts]:  # type: ignore[override]
            """The readings on made-up bars, and the same keys with every value absent."""
            readings = self._readings(_sample_bars(warmup_of(self.strategy) + 1))
            return [readings, dict.fromkeys(readings)]

        def gather(self, context: Context) -> Facts:
            return self._readings(context.bars)

        def render(self, facts: Facts) -> str:
            return self.strategy.explain(facts)

        def _readings(self, bars: Bars) -> Facts:
            """Return the last close and the last row of the study, to eight digits."""
            columns = {"close": bars.close, **self.strategy.study(bars).columns}
            return {
                name: float(f"{np.asarray(values, float)[-1]:.8g}")
                for name, values in columns.items()
            }

    StrategyBlock.__doc__ = f"The readings of the {kind.name} strategy against its thresholds."
    StrategyBlock.__module__ = kind.__module__
    return StrategyBlock


def warmup_of_blocks(sections: Iterable[Section]) -> int:
    """Return the most bars that any rule shown in these sections needs; at least `MIN_WARMUP`."""
    warmups = [MIN_WARMUP]
    for section in sections:
        # Other sections have no strategy, and a broken one shows nothing.
        with suppress(Exception):
            warmups.append(warmup_of(section.strategy))  # type: ignore[attr-defined]
    return max(warmups)


def _sample_bars(count: int) -> Bars:
    """Return made-up bars, computed from whole numbers so that every machine gets the same."""
    steps = np.arange(count)[::-1]
    close = 100 + np.abs(steps % 46 - 23) / 2 + steps * 7 % 5 / 4
    dates = np.busday_offset(np.full(count, "2024-03-08", dtype="datetime64[D]"), -steps)
    return Bars(dates, close - 0.25, close + 1, close - 1, close, 1e6 + steps % 9 * 1e4)

"""Whether a news file was collecting at a moment, going by the times of its headlines."""

from bisect import bisect_right
from collections.abc import Sequence
from math import inf

import numpy as np

_DAY = 86_400
_STILL_RECENT = 3 * _DAY
"""The news section's default `max_age_hours`."""
_LONGEST_QUIET = 90 * _DAY
_USUAL_GAPS_IN_A_HOLE = 7
_FEWEST_GAPS = 4


class Pace:
    """Sorted Unix times, and the longest silence among them that is no hole in the data."""

    def __init__(self, times: Sequence[float]) -> None:
        self.times = times
        gaps = np.diff(np.unique(np.floor_divide(times, _DAY))) * _DAY
        usual = float(np.median(gaps)) if len(gaps) >= _FEWEST_GAPS else inf
        self._longest_quiet = min(_USUAL_GAPS_IN_A_HOLE * usual, _LONGEST_QUIET)

    def in_hole(self, moment: float, start: float, end: float) -> bool:
        """Tell whether the silence around `moment` is too long, counting from `start` to `end`."""
        row = bisect_right(self.times, moment)
        before = self.times[row - 1] if row else start
        after = self.times[row] if row < len(self.times) else end
        return moment - before > _DAY and after - before > self._longest_quiet


def is_collecting(files: Pace, symbol: Pace, moment: float) -> bool:
    """Tell whether no recent headline would mean no recent news, within the files' span."""
    row = bisect_right(symbol.times, moment)
    if row and moment - symbol.times[row - 1] <= _STILL_RECENT:
        return True
    start, end = files.times[0], files.times[-1]
    return not (files.in_hole(moment, start, end) or symbol.in_hole(moment, start, end))

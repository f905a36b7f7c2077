"""Guards put a risk rule over any strategy."""

from collections.abc import Sequence
from typing import ClassVar

from trader_core.api.decision import Decision
from trader_core.api.plugin import Plugin
from trader_core.api.strategy import MIN_WARMUP, Moment


class Guard(Plugin):
    """A risk rule that reviews each decision and each holding, every day. It keeps no state.

    It can only lower risk. One that fails blocks the book's entries for the rest of that day.
    """

    uses: ClassVar[Sequence[str]] = ()
    """Which of `earnings`, `news`, `analyst` and `sectors` it needs. An unset one is a warning."""

    @property
    def warmup(self) -> int:
        """How many earlier bars of a symbol it reads. At least 300 are given, if they exist."""
        return MIN_WARMUP

    def review(self, moment: Moment, decision: Decision) -> Decision:
        """Return the decision as it is, or a safer one with your reason.

        A buy may become a hold, or get a smaller `size_pct`. A holding may be sold. Either may
        get a higher `stop`. A decision that could trade nothing arrives as a hold.
        """
        raise NotImplementedError

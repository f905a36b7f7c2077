"""Measures how far a replay's answers are from the recorded ones, against the noise floor."""

from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Any

from trader_core.analysis.verdict import clustered_interval
from trader_core.replay.originals import Opinion
from trader_core.replay.trials import Replay, Trial

Gap = Callable[[Trial, Opinion], float]
"""Returns how far an opinion is from the trial's recorded one. 0 means that they are the same."""


class Answers:
    """The new opinions on some trials of one change."""

    def __init__(self, replay: Replay, trials: Sequence[Trial], error_rate: float) -> None:
        """`error_rate` is the chance that an interval misses the truth."""
        self._error_rate = error_rate
        in_order = sorted(trials, key=lambda trial: trial.original.id)
        self.asked = [(t, new) for t in in_order if (new := replay.opinion(t.changed))]
        """The trials whose changed question was asked, each with the new opinion."""
        self.sound = [
            (t, new) for t, new in self.asked if is_sound(t.original.opinion) and is_sound(new)
        ]
        """Those of them in which neither the recorded nor the new decision is a fault."""
        self.repeated = [
            (trial, new, again)
            for trial, new in self.sound
            if (again := replay.opinion(trial.repeated)) and is_sound(again)
        ]
        """Those that also have the same model's second opinion on the same prompt."""

    def counts(self) -> dict[str, int]:
        """Return how many were `replayed`, the new `faults`, and the `days` that have a floor."""
        return {
            "replayed": len(self.asked),
            "faults": sum(not is_sound(new) for _, new in self.asked),
            "days": len({trial.original.day for trial, _, _ in self.repeated}),
        }

    def rate(self, differs: Callable[[Trial, Opinion], bool]) -> dict[str, Any]:
        """Return how many opinions differ, as a count and a rate, and the test of that rate."""
        changed = sum(differs(trial, new) for trial, new in self.sound)
        return {
            "changed": changed,
            "change_rate": changed / len(self.sound) if self.sound else None,
            **self._against_the_floor(differs, 1.0),
        }

    def distance(self, gap: Gap, widest: float) -> dict[str, Any]:
        """Return the `mean` gap, and the test of it. `widest` is the most that a gap can be."""
        return {
            "mean": mean(gap(trial, new) for trial, new in self.sound),
            **self._against_the_floor(gap, widest),
        }

    def _against_the_floor(self, gap: Gap, widest: float) -> dict[str, Any]:
        """Return the mean gap of the repeated questions, and by how much the change exceeds it."""
        excess = [gap(trial, new) - gap(trial, again) for trial, new, again in self.repeated]
        days = [trial.original.day for trial, _, _ in self.repeated]
        interval = None
        if days:
            # However alike the answers, n decisions cannot measure a mean more finely than 1 / n.
            interval = clustered_interval(excess, days, self._error_rate, 1 / len(days))
        return {
            "noise_floor": mean(gap(trial, again) for trial, _, again in self.repeated),
            "beyond_noise": mean(excess),
            "interval": interval and [max(interval[0], -widest), min(interval[1], widest)],
            "above_noise": interval and interval[0] > 0,
        }


def is_sound(opinion: Opinion) -> bool:
    """Tell whether the model gave a decision, as opposed to a fault."""
    return opinion.decision.fault is None


def mean(values: Iterable[float | None]) -> float | None:
    """Return the mean of the values that are known; None if none is."""
    measured = [value for value in values if value is not None]
    return fmean(measured) if measured else None


def changed_decision(trial: Trial, new: Opinion) -> dict[str, Any]:
    """Return which decision has changed, with its old and its new reason."""
    original = trial.original
    return {
        "id": original.id,
        "book": original.book,
        "date": str(original.day),
        "symbol": original.symbol,
        "old_reason": original.opinion.decision.reason,
        "new_reason": new.decision.reason,
    }

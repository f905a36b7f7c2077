"""What a replay finds of a forecast, whose decisions differ only in their outlooks."""

from collections.abc import Mapping
from typing import Any

from trader_core.replay.effects import Answers, changed_decision, mean
from trader_core.replay.originals import Opinion
from trader_core.replay.trials import Trial

_WIDEST_GAP = 10.0  # From -5 to 5.


class OutlookMeasure:
    """Measures a change by the outlooks that it alters."""

    name = "outlooks"

    def effect(self, answers: Answers) -> dict[str, Any]:
        """Return how often the outlook is another, and under `distance` by how many points."""
        return {
            **answers.rate(lambda trial, new: _shift(trial, new) != 0),
            "distance": answers.distance(lambda trial, new: abs(_shift(trial, new)), _WIDEST_GAP),
        }

    def ranked_by(self, effect: Mapping[str, Any]) -> list[Mapping[str, Any]]:
        """Return the tests that rank an effect: the distance, and then the rate."""
        return [effect["distance"], effect]

    def details(self, answers: Answers, effect: Mapping[str, Any]) -> dict[str, Any]:
        """Return the mean shift of the outlooks, how many changed their sign, and each change."""
        changes: list[dict[str, Any]] = [
            changed_decision(trial, new)
            | {"old": trial.original.opinion.decision.outlook, "new": new.decision.outlook}
            for trial, new in answers.sound
            if _shift(trial, new)
        ]
        return {
            "outlook_shift": mean(_shift(trial, new) for trial, new in answers.sound),
            "reversed": sum(row["old"] * row["new"] < 0 for row in changes),
            "changes": changes,
        }


def _shift(trial: Trial, opinion: Opinion) -> float:
    """Return a sound opinion's outlook less the recorded one."""
    old, new = trial.original.opinion.decision.outlook, opinion.decision.outlook
    assert old is not None
    assert new is not None
    return new - old

"""What a replay finds of a book that trades: other actions, other positions, and their returns."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from trader_core.analysis.prices import HORIZONS
from trader_core.api.decision import Action
from trader_core.replay.effects import Answers, changed_decision, mean
from trader_core.replay.originals import Opinion
from trader_core.replay.positions import Positions
from trader_core.replay.trials import Replay, Trial

ACTIONS: tuple[Action, ...] = ("buy", "hold", "sell")


class ActionMeasure:
    """Measures a change by the actions and the positions that it alters."""

    name = "actions"

    def __init__(self, replay: Replay) -> None:
        self._positions = Positions(replay)

    def effect(self, answers: Answers) -> dict[str, Any]:
        """Return how often the action is another, and under `position` the same for positions."""
        return {**answers.rate(_other_action), "position": answers.rate(self._positions.differ)}

    def ranked_by(self, effect: Mapping[str, Any]) -> list[Mapping[str, Any]]:
        """Return the tests that rank an effect: of positions, and then of actions."""
        return [effect["position"], effect]

    def details(self, answers: Answers, effect: Mapping[str, Any]) -> dict[str, Any]:
        """Return old against new actions, the shift in confidence, and each change with returns."""
        positions = self._positions
        pairs = [(t.original.opinion.decision, new.decision) for t, new in answers.sound]
        moves = Counter((old.action, new.action) for old, new in pairs)
        changes = [
            self._change(trial, new)
            for trial, new in answers.sound
            if _other_action(trial, new) or positions.differ(trial, new)
        ]
        return {
            "actions": {old: {new: moves[old, new] for new in ACTIONS} for old in ACTIONS},
            "confidence_shift": mean(
                new.confidence - old.confidence
                for old, new in pairs
                if old.confidence is not None and new.confidence is not None
            ),
            **_mean_later_returns(changes),
            "position": {
                **effect["position"],
                **_mean_later_returns([row for row in changes if row["position_changed"]]),
            },
            "from_the_close_until": positions.last_without_opens([row["date"] for row in changes]),
            "changes": changes,
        }

    def _change(self, trial: Trial, new: Opinion) -> dict[str, Any]:
        """Return a changed decision's old and new action, and what each would have made."""
        original, old, positions = trial.original, trial.original.opinion.decision, self._positions
        return {
            **changed_decision(trial, new),
            "old": old.action,
            "new": new.decision.action,
            "position_changed": positions.differ(trial, new),
            "old_later": positions.later(original, old),
            "new_later": positions.later(original, new.decision),
            "pending": positions.pending(str(original.day)),
        }


def _other_action(trial: Trial, opinion: Opinion) -> bool:
    """Tell whether the opinion's action (buy, sell or hold) is not the recorded one."""
    return opinion.decision.action != trial.original.opinion.decision.action


def _mean_later_returns(changes: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the mean returns after 1, 5 and 20 sessions of the old decisions and of the new.

    They are under `later`, as `old_later` and `new_later`. `scored` has how many returns each mean
    is of.
    """
    horizons = list(map(str, HORIZONS))
    return {
        "later": {
            side: {h: mean(row[side][h] for row in changes) for h in horizons}
            for side in ("old_later", "new_later")
        },
        "scored": {h: sum(row["old_later"][h] is not None for row in changes) for h in horizons},
    }

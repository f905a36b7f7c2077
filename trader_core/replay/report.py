"""What a replay found."""

import difflib
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from decimal import Decimal
from statistics import fmean, median
from typing import Any

from trader_core.analysis.prices import HORIZONS
from trader_core.analysis.verdict import ERROR_RATE, clustered_interval
from trader_core.api.decision import Action
from trader_core.journal.calls import Answer
from trader_core.replay.changes import Change
from trader_core.replay.originals import Opinion
from trader_core.replay.positions import Positions
from trader_core.replay.trials import Replay, Trial, is_left_over, stamps_of
from trader_core.report.hindsight import hindsights
from trader_core.report.records import decimal_text

_KEPT = ("change_rate", "noise_floor", "interval", "above_noise")
ACTIONS: tuple[Action, ...] = ("buy", "hold", "sell")


def replay_report(replay: Replay, *, diff: bool) -> dict[str, Any]:
    """Return what a replay with one change found: which decisions changed, and if beyond noise.

    It is the command's JSON. `diff` adds how each prompt differs from the recorded one.
    """
    [(change, trials)] = replay.trials.items()
    asked = _answered(replay, trials)
    opinions = _with_two_opinions(asked)
    moves = Counter(
        (t.original.opinion.decision.action, new.decision.action) for t, new in opinions
    )
    shifts = [
        new.decision.confidence - old
        for trial, new in opinions
        if (old := trial.original.opinion.decision.confidence) is not None
        and new.decision.confidence is not None
    ]
    positions = Positions(replay)
    changes = [
        _changed_decision(positions, t, new)
        for t, new in opinions
        if _other_action(t, new) or positions.differ(t, new)
    ]
    effect = _effect(replay, positions, change, trials, ERROR_RATE)
    return {
        **effect,
        "new_versions": _new_versions(trials),
        "original_faults": sum(not _is_sound(trial.original.opinion) for trial, _ in asked),
        "actions": {old: {new: moves[old, new] for new in ACTIONS} for old in ACTIONS},
        "confidence_shift": fmean(shifts) if shifts else None,
        "usage": {
            "old": _usage([trial.original.opinion.answer for trial, _ in asked]),
            "new": _usage([new.answer for _, new in asked]),
        },
        **_mean_later_returns(changes),
        "position": {
            **effect["position"],
            **_mean_later_returns([c for c in changes if c["position_changed"]]),
        },
        "from_the_close_until": positions.last_without_opens([row["date"] for row in changes]),
        "changes": changes,
        "diffs": _diffs(replay, trials) if diff else None,
        **_common_keys(replay),
    }


def ablation_report(replay: Replay) -> dict[str, Any]:
    """Return the JSON of an ablation: the effect of leaving out each section, the largest first.

    The sections share the error rate, so that testing many does not find one by luck.
    """
    rate, positions = ERROR_RATE / len(replay.trials), Positions(replay)
    sections = [
        {
            "section": change.without,
            **_effect(replay, positions, change, trials, rate),
            "tokens": _tokens(replay, trials),
        }
        for change, trials in replay.trials.items()
    ]
    sections.sort(key=lambda row: [_rank(row["position"]), _rank(row)])
    totals = {key: sum(row[key] for row in sections) for key in ("replayed", "changed", "faults")}
    return {**totals, "sections": sections, **_common_keys(replay)}


def findings(report: Mapping[str, Any]) -> dict[str, Any]:
    """Return the summary of a replay's or an ablation's report that the journal keeps.

    It has the days, whether it was `unfinished`, and in `effects` how often each change altered the
    position, against the noise floor. The comparison shows it.
    """
    effects = [
        {"change": effect["change"], "replayed": effect["replayed"]}
        | {key: effect["position"][key] for key in _KEPT}
        for effect in report.get("sections", [report])
    ]
    return {key: report[key] for key in ("from", "to", "unfinished")} | {"effects": effects}


def _mean_later_returns(changes: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the mean returns after 1, 5 and 20 sessions of the old decisions and of the new.

    They are under `later`, as `old_later` and `new_later`. `scored` has how many returns each mean
    is of.
    """
    horizons = list(map(str, HORIZONS))
    return {
        "later": {
            side: {h: _mean(row[side][h] for row in changes) for h in horizons}
            for side in ("old_later", "new_later")
        },
        "scored": {h: sum(row["old_later"][h] is not None for row in changes) for h in horizons},
    }


def _rank(effect: Mapping[str, Any]) -> float:
    """Return a sort key that puts the largest effect first, and an unmeasured one last."""
    return math.inf if effect["beyond_noise"] is None else -effect["beyond_noise"]


def _effect(
    replay: Replay, positions: Positions, change: Change, trials: Sequence[Trial], error_rate: float
) -> dict[str, Any]:
    """Return how often a change altered the decision, and whether that is above the noise floor.

    The top level counts another action (buy, sell or hold), and `position` has the same figures for
    another position. `error_rate` is the chance that an interval misses the truth.
    """
    asked = _answered(replay, trials)
    opinions = _with_two_opinions(asked)
    repeated = [
        (trial, new, again)
        for trial, new in opinions
        if (again := replay.opinion(trial.repeated)) and _is_sound(again)
    ]
    days = [trial.original.day for trial, _, _ in repeated]

    def tested(differs: Callable[[Trial, Opinion], bool]) -> dict[str, Any]:
        excess = [differs(trial, new) - differs(trial, again) for trial, new, again in repeated]
        # However alike the answers, n decisions cannot measure a rate more finely than 1 / n.
        interval = clustered_interval(excess, days, error_rate, 1 / len(days)) if days else None
        changed = sum(differs(trial, new) for trial, new in opinions)
        return {
            "changed": changed,
            "change_rate": changed / len(opinions) if opinions else None,
            "noise_floor": _mean(differs(trial, again) for trial, _, again in repeated),
            "beyond_noise": _mean(excess),
            "interval": interval and [max(interval[0], -1.0), min(interval[1], 1.0)],
            "above_noise": interval and interval[0] > 0,
        }

    return {
        "change": str(change),
        "replayed": len(asked),
        "faults": sum(not _is_sound(new) for _, new in asked),
        **tested(_other_action),
        "position": tested(positions.differ),
        "days": len(set(days)),
    }


def _new_versions(trials: Sequence[Trial]) -> list[str]:
    """Return "news@1 -> news@2" for each plugin that was replayed with another stamp."""
    found: dict[str, None] = {}
    for trial in trials:
        old, new = stamps_of(trial.original.template), trial.changed.stamps
        if len(old) == len(new):
            found |= {f"{a} -> {b}": None for a, b in zip(old, new, strict=True) if a != b}
    return list(found)


def _common_keys(replay: Replay) -> dict[str, Any]:
    """Return the entries that the reports of a replay and of an ablation share.

    They are the days, the spending, the faults, the refused decisions, whether a model may remember
    those days (`hindsight`), and the notes.
    """
    trials = [trial for group in replay.trials.values() for trial in group]
    days = sorted(str(trial.original.day) for trial in trials)
    uses = [(trial.original.model, str(trial.original.day)) for trial in trials]
    asked = [one for trial in trials for one in (trial.changed, trial.repeated) if one]
    verdicts = hindsights([*uses, *((a.endpoint.record, str(a.original.day)) for a in asked)])
    failures = Counter(
        parsed.decision.reason
        for key, parsed in replay.parsed.items()
        if parsed.decision.fault and not is_left_over(replay.answers[key])
    )
    paid_for = [answer for key in replay.new_keys if (answer := replay.answers[key]).reply]
    return {
        "from": days[0],
        "to": days[-1],
        "new_calls": len(paid_for),
        "spent": _usage(paid_for)["cost"],
        "unpriced_calls": sum(answer.is_unpriced for answer in replay.answers.values()),
        "stopped_at_max_cost": replay.reached_max_cost,
        "unfinished": replay.reached_max_cost or replay.denial is not None,
        "fault_causes": dict(failures.most_common()),
        "refused": [{"id": decision, "cause": cause} for decision, cause in replay.refused.items()],
        "hindsight": [asdict(verdict) for verdict in verdicts],
        "notes": [*filter(None, [replay.denial]), *replay.notes],
    }


def _changed_decision(positions: Positions, trial: Trial, new: Opinion) -> dict[str, Any]:
    """Return a changed decision's old and new action and reason, and what each would have made."""
    original, day, old = trial.original, str(trial.original.day), trial.original.opinion.decision
    return {
        "id": original.id,
        "book": original.book,
        "date": day,
        "symbol": original.symbol,
        "old": old.action,
        "new": new.decision.action,
        "old_reason": old.reason,
        "new_reason": new.decision.reason,
        "position_changed": positions.differ(trial, new),
        "old_later": positions.later(original, old),
        "new_later": positions.later(original, new.decision),
        "pending": positions.pending(day),
    }


def _usage(answers: Sequence[Answer]) -> dict[str, Any]:
    """Return the total cost and the median time of the calls behind these answers."""
    replied = {answer.call: answer for answer in answers if answer.reply}.values()
    costs = [answer.cost for answer in replied]
    seconds = [answer.seconds for answer in replied if answer.seconds is not None]
    return {
        "cost": None if None in costs else decimal_text(sum(filter(None, costs), Decimal(0))),
        "median_seconds": median(seconds) if seconds else None,
    }


def _tokens(replay: Replay, trials: Sequence[Trial]) -> float | None:
    """Return the mean tokens that the left-out section adds to a prompt; None if unknown.

    It goes by the provider's own counts, with the section and without.
    """

    def sent(opinion: Opinion | None) -> int | None:
        return opinion.answer.reply.input_tokens if opinion and opinion.answer.reply else None

    counts = [
        (sent(trial.original.opinion), sent(replay.opinion(trial.changed))) for trial in trials
    ]
    return _mean(whole - rest for whole, rest in counts if whole is not None and rest is not None)


def _diffs(replay: Replay, trials: Sequence[Trial]) -> list[dict[str, Any]]:
    """Return a unified diff of each recorded prompt that the change has altered."""
    diffs = []
    for trial in {trial.original.opinion.answer.call: trial for trial in trials}.values():
        old, new = (
            f"{prompt.messages.system}\n\n{prompt.messages.user}".split("\n")
            for prompt in (trial.original.prompt(), replay.question(trial.changed).prompt)
        )
        if lines := list(difflib.unified_diff(old, new, "recorded", "replayed", n=1, lineterm="")):
            diffs.append({"id": trial.original.id, "diff": "\n".join(lines)})
    return diffs


def _answered(replay: Replay, trials: Sequence[Trial]) -> list[tuple[Trial, Opinion]]:
    """Return the trials whose changed question was asked, each with the new opinion."""
    return [(trial, new) for trial in trials if (new := replay.opinion(trial.changed))]


def _with_two_opinions(asked: Sequence[tuple[Trial, Opinion]]) -> list[tuple[Trial, Opinion]]:
    """Keep the trials in which neither the recorded nor the new decision is a fault."""
    return [(t, new) for t, new in asked if _is_sound(t.original.opinion) and _is_sound(new)]


def _is_sound(opinion: Opinion) -> bool:
    """Tell whether the model gave a decision, as opposed to a fault."""
    return opinion.decision.fault is None


def _other_action(trial: Trial, opinion: Opinion) -> bool:
    """Tell whether the opinion's action (buy, sell or hold) is not the recorded one."""
    return opinion.decision.action != trial.original.opinion.decision.action


def _mean(values: Iterable[float | None]) -> float | None:
    """Return the mean of the values that are known; None if none is."""
    measured = [value for value in values if value is not None]
    return fmean(measured) if measured else None

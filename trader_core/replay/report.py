"""What a replay found."""

import difflib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from decimal import Decimal
from statistics import fmean, median
from typing import Any

from trader_core.analysis.intervals import clustered_interval
from trader_core.analysis.prices import HORIZONS, RecordedPrices, known
from trader_core.analysis.verdict import ERROR_RATE
from trader_core.api.decision import Action
from trader_core.journal.calls import Answer
from trader_core.replay.changes import Change
from trader_core.replay.trials import Replay, Trial, is_left_over
from trader_core.report.hindsight import hindsights
from trader_core.report.records import plain

ACTIONS: tuple[Action, ...] = ("buy", "hold", "sell")


def replay_report(replay: Replay, *, diff: bool) -> dict[str, Any]:
    [(change, trials)] = replay.trials.items()
    asked = _answered(replay, trials)
    opinions = _with_two_opinions(asked)
    moves = Counter((t.original.answer.decision.action, new.decision.action) for t, new in opinions)
    shifts = [
        new.decision.confidence - old
        for trial, new in opinions
        if (old := trial.original.answer.decision.confidence) is not None
        and new.decision.confidence is not None
    ]
    prices = RecordedPrices(replay.journal, {trial.original.symbol for trial in trials})
    changes = [_outcome(replay, prices, t, new) for t, new in opinions if _moved(t, new)]
    return {
        **_effect(replay, change, trials, ERROR_RATE),
        "original_faults": sum(not _opinion(trial.original.answer) for trial, _ in asked),
        "actions": {old: {new: moves[old, new] for new in ACTIONS} for old in ACTIONS},
        "confidence_shift": fmean(shifts) if shifts else None,
        "usage": {
            "old": _usage([trial.original.answer for trial, _ in asked]),
            "new": _usage([new for _, new in asked]),
        },
        "later": {
            side: {str(h): _mean(row[side][str(h)] for row in changes) for h in HORIZONS}
            for side in ("old_later", "new_later")
        },
        "changes": changes,
        "diffs": _diffs(trials) if diff else None,
        **_circumstances(replay),
    }


def ablation_report(replay: Replay) -> dict[str, Any]:
    """The sections share the error rate, so that testing many does not find one by luck."""
    rate = ERROR_RATE / len(replay.trials)
    sections = [
        {
            "section": change.without,
            **_effect(replay, change, trials, rate),
            "tokens": _tokens(replay, trials),
        }
        for change, trials in replay.trials.items()
    ]
    sections.sort(key=lambda row: (row["beyond_noise"] is None, -(row["beyond_noise"] or 0)))
    totals = {key: sum(row[key] for row in sections) for key in ("replayed", "changed", "faults")}
    return {**totals, "sections": sections, **_circumstances(replay)}


def _effect(
    replay: Replay, change: Change, trials: Sequence[Trial], error_rate: float
) -> dict[str, Any]:
    asked = _answered(replay, trials)
    opinions = _with_two_opinions(asked)
    paired = [
        (trial.original.day, _moved(trial, new), _moved(trial, again))
        for trial, new in opinions
        if (again := replay.answer(trial.repeated)) and _opinion(again)
    ]
    excess = [moved - noise for _, moved, noise in paired]
    days = [day for day, _, _ in paired]
    # However alike the answers, n decisions cannot measure a rate more finely than 1 / n.
    interval = clustered_interval(excess, days, error_rate, 1 / len(days)) if days else None
    changed = sum(_moved(trial, new) for trial, new in opinions)
    return {
        "change": str(change),
        "replayed": len(asked),
        "changed": changed,
        "faults": sum(not _opinion(new) for _, new in asked),
        "change_rate": changed / len(opinions) if opinions else None,
        "noise_floor": _mean(noise for _, _, noise in paired),
        "beyond_noise": _mean(excess),
        "interval": interval and [max(interval[0], -1.0), min(interval[1], 1.0)],
        "above_noise": interval and interval[0] > 0,
        "days": len(set(days)),
    }


def _circumstances(replay: Replay) -> dict[str, Any]:
    trials = [trial for group in replay.trials.values() for trial in group]
    days = sorted(str(trial.original.day) for trial in trials)
    uses = [(trial.original.model, str(trial.original.day)) for trial in trials]
    asked = [one for trial in trials for one in (trial.changed, trial.repeated) if one]
    verdicts = hindsights([*uses, *((a.endpoint.record, str(a.question.day)) for a in asked)])
    failures = Counter(
        a.decision.reason
        for a in replay.answers.values()
        if a.decision.fault and not is_left_over(a)
    )
    paid_for = [answer for key in replay.new_keys if (answer := replay.answers[key]).reply]
    return {
        "from": days[0],
        "to": days[-1],
        "new_calls": len(paid_for),
        "spent": _usage(paid_for)["cost"],
        "stopped_at_max_cost": replay.stopped,
        "unfinished": replay.stopped or replay.access.reached,
        "fault_causes": dict(failures.most_common()),
        "refused": [{"id": decision, "cause": cause} for decision, cause in replay.refused.items()],
        "hindsight": [asdict(verdict) for verdict in verdicts],
        "notes": [*filter(None, [replay.access.cause]), *replay.notes],
    }


def _outcome(replay: Replay, prices: RecordedPrices, trial: Trial, new: Answer) -> dict[str, Any]:
    """Return each side's later return: the symbol's if it meant owning it, and otherwise none."""
    original, day = trial.original, str(trial.original.day)
    held = replay.journal.events.shares_on(original.book, original.symbol, day) > 1e-9
    returns = {h: known(prices.later([day], [original.symbol], h)[0]) for h in HORIZONS}

    def later(action: str) -> dict[str, float | None]:
        owns = action == "buy" or (action == "hold" and held)
        return {str(h): value if owns or value is None else 0.0 for h, value in returns.items()}

    old = original.answer.decision
    return {
        "id": original.id,
        "book": original.book,
        "date": day,
        "symbol": original.symbol,
        "old": old.action,
        "new": new.decision.action,
        "old_reason": old.reason,
        "new_reason": new.decision.reason,
        "old_later": later(old.action),
        "new_later": later(new.decision.action),
        "pending": [horizon for horizon in HORIZONS if prices.pending(day, horizon)],
    }


def _usage(answers: Sequence[Answer]) -> dict[str, Any]:
    replied = [answer for answer in answers if answer.reply]
    costs = [answer.cost for answer in replied]
    seconds = [answer.seconds for answer in replied if answer.seconds is not None]
    return {
        "cost": None if None in costs else plain(sum(filter(None, costs), Decimal(0))),
        "median_seconds": median(seconds) if seconds else None,
    }


def _tokens(replay: Replay, trials: Sequence[Trial]) -> float | None:
    """Return what a section adds to a prompt, by the provider's own counts with it and without."""

    def sent(answer: Answer | None) -> int | None:
        return answer.reply.input_tokens if answer and answer.reply else None

    counts = [(sent(trial.original.answer), sent(replay.answer(trial.changed))) for trial in trials]
    return _mean(whole - rest for whole, rest in counts if whole is not None and rest is not None)


def _diffs(trials: Sequence[Trial]) -> list[dict[str, Any]]:
    diffs = []
    for trial in trials:
        old, new = (
            f"{prompt.messages.system}\n\n{prompt.messages.user}".split("\n")
            for prompt in (trial.original.prompt, trial.changed.question.prompt)
        )
        if lines := list(difflib.unified_diff(old, new, "recorded", "replayed", n=1, lineterm="")):
            diffs.append({"id": trial.original.id, "diff": "\n".join(lines)})
    return diffs


def _answered(replay: Replay, trials: Sequence[Trial]) -> list[tuple[Trial, Answer]]:
    return [(trial, new) for trial in trials if (new := replay.answer(trial.changed))]


def _with_two_opinions(asked: Sequence[tuple[Trial, Answer]]) -> list[tuple[Trial, Answer]]:
    return [(t, new) for t, new in asked if _opinion(t.original.answer) and _opinion(new)]


def _opinion(answer: Answer) -> bool:
    return answer.decision.fault is None


def _moved(trial: Trial, answer: Answer) -> bool:
    return answer.decision.action != trial.original.answer.decision.action


def _mean(values: Iterable[float | None]) -> float | None:
    measured = [value for value in values if value is not None]
    return fmean(measured) if measured else None

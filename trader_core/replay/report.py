"""What a replay found."""

import difflib
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from decimal import Decimal
from statistics import median
from typing import Any

from trader_core.analysis.verdict import ERROR_RATE
from trader_core.api.fmt import one_line
from trader_core.common.progress import Progress
from trader_core.gateway.batches import BatchDesk
from trader_core.gateway.estimates import Confirm
from trader_core.journal.calls import Answer
from trader_core.replay.actions import ActionMeasure
from trader_core.replay.agents import agent_of
from trader_core.replay.changes import Change
from trader_core.replay.effects import Answers, is_sound, mean
from trader_core.replay.originals import DecisionSelection, Opinion
from trader_core.replay.outlooks import OutlookMeasure
from trader_core.replay.skill import ReplayedSkill, answers_of, no_skill_pairs
from trader_core.replay.trials import Replay, Trial, is_left_over, stamps_of
from trader_core.report.hindsight import hindsights
from trader_core.report.records import decimal_text
from trader_core.report.sentences import plural

Measure = ActionMeasure | OutlookMeasure

_KEPT = ("change_rate", "noise_floor", "interval", "above_noise")


def ask_and_score(
    replay: Replay,
    selection: DecisionSelection,
    max_cost: Decimal | None,
    confirm: Confirm,
    progress: Progress,
) -> dict[str, Any]:
    """Ask a planned replay, and return the `skill_pairs` and `skill_notes` of its report.

    Only whole days are scored. Another model, or other instructions, get a blind twin.
    """
    cap = replay.cap_of(max_cost)
    if selection.ids or selection.sample or selection.filter.symbols:
        replay.ask(cap, confirm, progress)
        return no_skill_pairs("that takes whole days, without --sample, --symbol or --id")
    with replay.gateway(cap) as gateway:
        skill = ReplayedSkill(replay, gateway, confirm)
        replay.ask(cap, skill.twins.confirm, progress)
        scored = skill.report(BatchDesk(gateway.replies, replay.builder.open_model), progress)
    replay.twins_replies += skill.twins.paid_for.values()
    return scored


def replay_report(replay: Replay, *, diff: bool) -> dict[str, Any]:
    """Return what a replay with one change found: which decisions changed, and if beyond noise.

    It is the command's JSON. `diff` adds how each prompt differs from the recorded one.
    """
    parts = []
    for measure, by_change in _by_measure(replay):
        [(change, trials)] = by_change.items()
        answers = Answers(replay, trials, ERROR_RATE)
        effect = measure.effect(answers)
        parts.append(
            {
                "compared": measure.name,
                "change": str(change),
                **answers.counts(),
                **effect,
                "new_versions": _new_versions(trials),
                "original_faults": sum(not is_sound(t.original.opinion) for t, _ in answers.asked),
                "usage": {
                    "old": _usage([trial.original.opinion.answer for trial, _ in answers.asked]),
                    "new": _usage([new.answer for _, new in answers.asked]),
                },
                **measure.details(answers, effect),
                "diffs": _diffs(replay, trials) if diff else None,
            }
        )
    return _joined(replay, parts)


def ablation_report(replay: Replay) -> dict[str, Any]:
    """Return the JSON of an ablation: the effect of leaving out each section, the largest first.

    The sections share the error rate, so that testing many does not find one by luck.
    """
    measured = list(_by_measure(replay))
    rate = ERROR_RATE / sum(len(by_change) for _, by_change in measured)
    return _joined(replay, [_ablation(replay, *one, rate) for one in measured])


def parts_of(report: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return the parts of a replay's or an ablation's report that have any usable reply.

    There is one for the books that trade, and one for the forecasts.
    """
    parts = filter(None, [report, report.get("forecasts")])
    return [part for part in parts if part["replayed"] > part["faults"]]


def findings(report: Mapping[str, Any]) -> dict[str, Any]:
    """Return the summary of a replay's or an ablation's report that the journal keeps.

    It has the days, whether it was `unfinished`, and in `effects` how often each change altered the
    position, or a forecast's outlook, against the noise floor. `answers` are those on skill. The
    comparison shows it.
    """
    effects = []
    for part in parts_of(report):
        for effect in part.get("sections", [part]):
            if part["compared"] == OutlookMeasure.name:
                change, test = f"forecasts {effect['change']}", effect
            else:
                change, test = effect["change"], effect["position"]
            kept = {key: test[key] for key in _KEPT}
            effects.append({"change": change, "replayed": effect["replayed"], **kept})
    answers = answers_of(report["skill_pairs"])
    kept = {key: report[key] for key in ("from", "to", "unfinished", "books", "models")}
    return kept | {"effects": effects, "answers": answers}


def _by_measure(replay: Replay) -> Iterator[tuple[Measure, dict[Change, list[Trial]]]]:
    """Yield the trials of the books that trade, and then of the forecasts, with their measure."""
    of_traders: dict[Change, list[Trial]] = {}
    of_forecasts: dict[Change, list[Trial]] = {}
    for change, trials in replay.trials.items():
        for trial in trials:
            own = of_forecasts if trial.original.is_a_forecast else of_traders
            own.setdefault(change, []).append(trial)
    if of_traders:
        yield ActionMeasure(replay), of_traders
    if of_forecasts:
        yield OutlookMeasure(), of_forecasts


def _joined(replay: Replay, parts: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Return one report: the first part at the top, and any second under `forecasts`."""
    report = parts[0] | _common_keys(replay)
    if len(parts) > 1:
        report["forecasts"] = parts[1]
    return report


def _ablation(
    replay: Replay, measure: Measure, by_change: Mapping[Change, list[Trial]], error_rate: float
) -> dict[str, Any]:
    """Return the effect of leaving out each section by one measure, and the totals."""
    sections = []
    for change, trials in by_change.items():
        answers = Answers(replay, trials, error_rate)
        sections.append(
            {
                "section": change.without,
                "change": str(change),
                **answers.counts(),
                **measure.effect(answers),
                "tokens": _tokens(replay, trials),
            }
        )
    sections.sort(key=lambda row: list(map(_rank, measure.ranked_by(row))))
    totals = {key: sum(row[key] for row in sections) for key in ("replayed", "changed", "faults")}
    return {"compared": measure.name, **totals, "sections": sections}


def _rank(test: Mapping[str, Any]) -> float:
    """Return a sort key that puts the largest effect first, and an unmeasured one last."""
    return math.inf if test["beyond_noise"] is None else -test["beyond_noise"]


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
    for one in asked:
        if one.agents_template:
            further = agent_of(replay.builder, one.agents_template)[1]
            uses += [(endpoint.record, str(one.original.day)) for endpoint in further]
    verdicts = hindsights([*uses, *((a.endpoint.record, str(a.original.day)) for a in asked)])
    failures = Counter(
        parsed.decision.reason
        for key, parsed in replay.parsed.items()
        if parsed.decision.fault and not is_left_over(replay.answers[key])
    )
    paid_for, new_uses = replay.paid_for(), replay.agents.new_tool_calls
    return {
        "from": days[0],
        "to": days[-1],
        "books": sorted({trial.original.book for trial in trials}),
        "models": {
            "then": sorted({_named(trial.original.model) for trial in trials}),
            "now": sorted({_named(trial.changed.endpoint.record) for trial in trials}),
        },
        "new_calls": len(paid_for),
        "spent": _usage(paid_for)["cost"],
        "unpriced_calls": sum(answer.is_unpriced for answer in replay.answers.values()),
        "stopped_at_max_cost": replay.reached_max_cost,
        "unfinished": replay.reached_max_cost or replay.denial is not None,
        "fault_causes": dict(failures.most_common()),
        "refused": [{"id": decision, "cause": cause} for decision, cause in replay.refused.items()],
        "hindsight": [asdict(verdict) for verdict in verdicts],
        "new_tool_calls": new_uses,
        "notes": [*filter(None, [replay.denial, _on_new_uses(new_uses)]), *replay.notes],
    }


def _named(model: Mapping[str, Any]) -> str:
    """Return a model's id with the name of its table, such as "claude-haiku-5-5 (cheap)"."""
    return f"{model['model']} ({model['name']})"


def _on_new_uses(uses: Sequence[Mapping[str, Any]]) -> str | None:
    """Return the note that says where a tool was asked something new; None if none was."""
    if not uses:
        return None
    first, decisions = uses[0], len({use["id"] for use in uses})
    return (
        f"A tool was asked something new in {decisions:,} {plural('decision', decisions)}, such as "
        f"{first['tool']} {one_line(first['arguments'], 80)} in decision {first['id']}. Without "
        'a result on record it got "not available". If the agent runs that tool by itself, it got '
        "today's result, which may hold hindsight. `new_tool_calls` in --json "
        "lists them all."
    )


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
    return mean(whole - rest for whole, rest in counts if whole is not None and rest is not None)


def _sent_by_an_agent(replay: Replay, answer: Answer) -> list[str]:
    """Return the lines of the system text and the user text of each call in a conversation."""
    calls = replay.journal.calls
    sent = (calls.prompt(call).messages for call in calls.within(answer.call or 0))
    return [line for one in sent for line in f"{one.system}\n\n{one.user}".split("\n")]


def _diffs(replay: Replay, trials: Sequence[Trial]) -> list[dict[str, Any]]:
    """Return a unified diff of each recorded prompt that the change has altered."""
    diffs = []
    for trial in {trial.original.opinion.answer.call: trial for trial in trials}.values():
        asked = replay.answers.get(trial.changed.key)
        if trial.changed.agents_template and asked:
            old, new = (
                _sent_by_an_agent(replay, one) for one in (trial.original.opinion.answer, asked)
            )
        else:
            old, new = (
                f"{prompt.messages.system}\n\n{prompt.messages.user}".split("\n")
                for prompt in (trial.original.prompt(), replay.question(trial.changed).prompt)
            )
        if lines := list(difflib.unified_diff(old, new, "recorded", "replayed", n=1, lineterm="")):
            diffs.append({"id": trial.original.id, "diff": "\n".join(lines)})
    return diffs

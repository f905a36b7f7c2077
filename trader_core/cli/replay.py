"""The command `replay`."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from trader_core.api import fmt
from trader_core.api.errors import InputError
from trader_core.cli.app import App, command
from trader_core.cli.options import ID, by_book_and_dates, by_symbol, spends_money

if TYPE_CHECKING:
    from trader_core.cli.output import Output

_MOST_LISTED = 15
_TWO_KINDS = (
    "Another word can mean the same position, as sell and hold do where nothing is held. "
    "The floor is the same model's, on the same prompt."
)
_TWO_FIGURES = (
    "Changed is the share of outlooks that are another. Distance is the mean gap from the recorded "
    "outlook, in points. The floor is the same model's, on the same prompt."
)


@command(
    """trader replay --model haiku --sample 200
    trader replay --without news --book claude --max-cost 2
    trader replay --ablate --sample 100
    trader replay --id 1042 --diff"""
)
@click.option("--model", metavar="NAME", help="Ask this [models.NAME] instead.")
@click.option("--without", metavar="SECTION", help="Leave this section out.")
@click.option("--ablate", is_flag=True, help="Leave each section out in turn, and rank them.")
@click.option("--diff", is_flag=True, help="Show how the prompts differ from the recorded ones.")
@click.option("--no-floor", is_flag=True, help="Skip the calls that measure the noise floor.")
@by_book_and_dates
@by_symbol
@click.option(
    "--id", "ids", multiple=True, type=ID, metavar="ID", help="This decision; repeatable."
)
@click.option(
    "--sample",
    type=ID,
    metavar="N",
    help="A random N of the decisions; of a forecast, whole calls.",
)
@click.option("--seed", type=int, default=0, show_default=True, help="For --sample.")
@spends_money
def replay(
    app: App,
    model: str | None,
    without: str | None,
    ablate: bool,
    diff: bool,
    no_floor: bool,
    ids: tuple[int, ...],
    sample: int | None,
    seed: int,
    max_cost: Decimal | None,
    yes: bool,
    **wanted: Any,
) -> bool:
    """Ask recorded decisions again, changing one thing.

    With no change named, the prompts are rebuilt with today's wording from the recorded facts.
    Nothing is fetched or traded. Replies are stored, so a repeat is free and an interrupted replay
    resumes. A replay of whole days also says what the change does to a book's skill.
    """
    from trader_core.journal.decisions import Filter
    from trader_core.journal.file import annotating
    from trader_core.replay.changes import Change
    from trader_core.replay.originals import DecisionSelection
    from trader_core.replay.report import (
        ablation_report,
        ask_and_score,
        findings,
        parts_of,
        replay_report,
    )
    from trader_core.replay.skill import answers_of
    from trader_core.replay.trials import Replay
    from trader_core.report.records import check_filter

    if sum(map(bool, (model, without, ablate))) > 1:
        raise InputError(
            "A replay changes one thing. Choose one of --model, --without and --ablate."
        )
    if ablate and no_floor:
        raise InputError("--ablate ranks sections against the noise floor. Leave --no-floor out.")
    builder = app.builder
    with annotating(app.journal) as journal:
        work = Replay(builder, journal)
        selection = DecisionSelection(check_filter(journal, Filter(**wanted)), ids, sample, seed)
        work.plan(selection, None if ablate else Change(model, without), floor=not no_floor)
        confirm = partial(app.out.confirm_spending, yes=yes)
        skill = ask_and_score(work, selection, max_cost, confirm, app.out.progress)
        report = (ablation_report(work) if ablate else replay_report(work, diff=diff)) | skill
        if parts := parts_of(report):
            journal.record_replay(findings(report))
            journal.commit()
    if app.json:
        app.out.json(report)
    else:
        if not parts:
            app.out.say("No prompt got a usable reply, so there is nothing to compare.")
        if report["skill_pairs"]:
            app.out.say("Skill", "bold")
            app.out.items([*answers_of(report["skill_pairs"]), *report["skill_notes"]])
            app.out.say()
        for part in parts:
            if part is not parts[0]:
                app.out.say()
            of_actions = part["compared"] == "actions"
            if ablate:
                show = _show_ablation if of_actions else _show_ablation_of_forecasts
            else:
                show = _show_replay if of_actions else _show_replay_of_forecasts
            show(app.out, part, f"{report['from']} to {report['to']}")
        _show_notes(app.out, report)
    return bool(report["fault_causes"] or report["refused"] or report["unfinished"])


def _rate(fraction: float | None) -> str:
    """Format a fraction as a percentage without a sign."""
    return fmt.percent(fraction, signed=False)


def _interval(effect: Mapping[str, Any]) -> str:
    """Format the confidence interval of how far a rate of change exceeds the noise floor.

    It reads as "LOW to HIGH", in percent, or is marked as absent if `effect` has none.
    """
    return " to ".join(map(fmt.percent, effect["interval"])) if effect["interval"] else fmt.ABSENT


def _points_interval(test: Mapping[str, Any]) -> str:
    """Format the confidence interval of how far a distance exceeds the noise floor, in points."""
    return " to ".join(map(_points, test["interval"])) if test["interval"] else fmt.ABSENT


def _points(difference: float | None) -> str:
    """Format a difference of outlooks with its sign."""
    return fmt.ABSENT if difference is None else f"{difference:+z.2f}"


def _rate_cells(effect: Mapping[str, Any]) -> list[str]:
    """Return a table's cells for a rate of change, its floor, their difference and the finding."""
    from trader_core.report.differences import AGAINST_NOISE

    return [
        f"{effect['changed']:,} ({_rate(effect['change_rate'])})",
        _rate(effect["noise_floor"]),
        f"{fmt.percent(effect['beyond_noise'])} ({_interval(effect)})",
        AGAINST_NOISE[effect["above_noise"]],
    ]


def _show_replay(out: "Output", report: Mapping[str, Any], span: str) -> None:
    """Print a replay's old and new actions, whether they differ beyond noise, costs and diffs."""
    from trader_core.report.tables import ReportTable

    out.say(f"{report['replayed']:,} decisions, {span}, {report['change']}", "bold")
    out.items(f"New version: {stamps}" for stamps in report["new_versions"])
    actions = report["actions"]
    counts = [[f"was {was}", *map(str, now.values())] for was, now in actions.items()]
    out.table(ReportTable("", ["", *(f"now {action}" for action in actions)], counts))
    tests = [["Position", *_rate_cells(report["position"])], ["Word", *_rate_cells(report)]]
    out.say()
    out.table(
        ReportTable("", ["", "Changed", "Noise floor", "Difference", ""], tests, 5, _TWO_KINDS)
    )
    shift = f"shifted by {fmt.number(report['confidence_shift'])} on average"
    _show_figures(out, report, ("Confidence", shift))
    _show_changed_positions(out, report)
    _show_diffs(out, report["diffs"])


def _show_replay_of_forecasts(out: "Output", report: Mapping[str, Any], span: str) -> None:
    """Print how often and how far a replay's outlooks differ, whether beyond noise, and costs."""
    from trader_core.report.differences import AGAINST_NOISE
    from trader_core.report.tables import ReportTable

    out.say(f"{report['replayed']:,} outlooks of forecasts, {span}, {report['change']}", "bold")
    out.items(f"New version: {stamps}" for stamps in report["new_versions"])
    distance = report["distance"]
    tests = [
        ["Changed", *_rate_cells(report)],
        [
            "Distance",
            fmt.number(distance["mean"]),
            fmt.number(distance["noise_floor"]),
            f"{_points(distance['beyond_noise'])} ({_points_interval(distance)})",
            AGAINST_NOISE[distance["above_noise"]],
        ],
    ]
    out.table(ReportTable("", ["", "Now", "Noise floor", "Difference", ""], tests, 5, _TWO_FIGURES))
    shift = f"shifted by {_points(report['outlook_shift'])} on average"
    _show_figures(out, report, ("Outlooks", f"{shift}; {report['reversed']:,} changed their sign"))
    largest = sorted(report["changes"], key=lambda row: -abs(row["new"] - row["old"]))
    rows = [
        [str(row["id"]), row["date"], row["symbol"], f"{row['old']:g}", f"{row['new']:g}"]
        for row in largest[:_MOST_LISTED]
    ]
    out.table(ReportTable("The largest changes", ["ID", "Date", "Symbol", "Was", "Now"], rows, 3))
    _show_diffs(out, report["diffs"])


def _show_figures(out: "Output", report: Mapping[str, Any], first: tuple[str, str]) -> None:
    """Print the row `first`, and then a replay's faults, cost and latency, now and before."""
    from trader_core.report.tables import ReportTable

    old, new = report["usage"]["old"], report["usage"]["new"]
    figures = [
        first,
        (
            "Faults",
            f"{report['faults']:,} now, {report['original_faults']:,} before; "
            "not counted as changes",
        ),
        ("Cost", f"{fmt.number(new['cost'], 4)} now, {fmt.number(old['cost'], 4)} before"),
        (
            "Median seconds",
            f"{fmt.number(new['median_seconds'])} now, {fmt.number(old['median_seconds'])} before",
        ),
    ]
    out.say()
    out.table(ReportTable("", ["", ""], figures, labels=2))


def _show_changed_positions(out: "Output", report: Mapping[str, Any]) -> None:
    """Print the latest decisions whose new answer means another position, and the later returns."""
    from trader_core.analysis.prices import HORIZONS
    from trader_core.report.differences import LATER, later_returns_start
    from trader_core.report.tables import ReportTable

    def returns_cell(row: Mapping[str, Any], horizon: int) -> str:
        if horizon in row.get("pending", ()):
            return "pending"
        return "/".join(fmt.percent(row[side][str(horizon)]) for side in ("old_later", "new_later"))

    changes = [row for row in report["changes"] if row["position_changed"]]
    if not changes:
        return
    rows = [
        [
            str(row["id"]),
            row["symbol"],
            f"{row['old']}>{row['new']}",
            *(returns_cell(row, horizon) for horizon in HORIZONS),
        ]
        for row in changes[-_MOST_LISTED:]
    ]
    means = report["position"]
    rows.append(["Mean", "", "", *(returns_cell(means["later"], horizon) for horizon in HORIZONS)])
    rows.append(["", "", "", *(f"of {count:,}" for count in means["scored"].values())])
    caption = (
        f"The return of the old side / the new, "
        f"{later_returns_start(report['from_the_close_until'])}. "
        "A side that does not own the symbol gets 0."
    )
    header = ["ID", "Symbol", "Change", *LATER]
    out.table(ReportTable("Changed positions", header, rows, labels=3, caption=caption))


def _show_diffs(out: "Output", diffs: Sequence[Mapping[str, Any]] | None) -> None:
    """Print how the first three changed prompts differ. None means that --diff was not given."""
    if diffs is None:
        return
    if not diffs:
        out.heading("The prompts are identical to the recorded ones.")
    for entry in diffs[:3]:
        out.heading(f"Decision {entry['id']} (one of {len(diffs)} whose prompt differs)")
        out.raw(entry["diff"])


def _show_ablation(out: "Output", report: Mapping[str, Any], span: str) -> None:
    """Print the table of how much changes when each section is left out."""
    from trader_core.report.tables import ReportTable

    rows = [
        [
            row["section"] + (" *" if row["position"]["above_noise"] else ""),
            _rate(row["position"]["change_rate"]),
            _rate(row["position"]["noise_floor"]),
            fmt.percent(row["position"]["beyond_noise"]),
            _interval(row["position"]),
            _rate(row["change_rate"]) + (" *" if row["above_noise"] else ""),
            fmt.count(row["tokens"]),
        ]
        for row in report["sections"]
    ]
    out.say(f"Each section left out in turn, {span}", "bold")
    caption = (
        "Changed counts other positions, and Words other actions. * is more than noise. "
        "The intervals hold together at 95%."
    )
    header = ["Without", "Changed", "Noise", "Beyond", "Interval", "Words", "Tokens"]
    out.table(ReportTable("", header, rows, 1, caption))


def _show_ablation_of_forecasts(out: "Output", report: Mapping[str, Any], span: str) -> None:
    """Print the table of how far the outlooks move when each section is left out."""
    from trader_core.report.tables import ReportTable

    rows = [
        [
            row["section"] + (" *" if row["distance"]["above_noise"] else ""),
            fmt.number(row["distance"]["mean"]),
            fmt.number(row["distance"]["noise_floor"]),
            _points(row["distance"]["beyond_noise"]),
            _points_interval(row["distance"]),
            _rate(row["change_rate"]) + (" *" if row["above_noise"] else ""),
            fmt.count(row["tokens"]),
        ]
        for row in report["sections"]
    ]
    out.say(f"Each section of the forecasts left out in turn, {span}", "bold")
    caption = (
        "Distance is the mean gap from the recorded outlook, in points, and Changed counts other "
        "outlooks. * is more than noise. The intervals hold together at 95%. Tokens are of a call."
    )
    header = ["Without", "Distance", "Noise", "Beyond", "Interval", "Changed", "Tokens"]
    out.table(ReportTable("", header, rows, 1, caption))


def _show_notes(out: "Output", report: Mapping[str, Any]) -> None:
    """Print what a replay cost, its faults, the decisions that it refused, and its cautions."""
    spent = fmt.number(report["spent"], 4)
    if report["unpriced_calls"] and report["spent"] is not None:
        spent = f"at least {spent}, as {report['unpriced_calls']:,} more timed out"
    notes = [f"New calls: {report['new_calls']:,}, costing {spent}."]
    if report["stopped_at_max_cost"]:
        notes.append("Stopped at --max-cost. Repeat the command to go on.")
    notes += [f"Fault, {count} times: {cause}" for cause, count in report["fault_causes"].items()]
    refused = report["refused"]
    notes += [f"Refused decision {row['id']}: {row['cause']}" for row in refused[:_MOST_LISTED]]
    if len(refused) > _MOST_LISTED:
        notes.append(f"{len(refused)} were refused in all.")
    notes += [hindsight["sentence"] for hindsight in report["hindsight"]]
    if not report["skill_pairs"]:
        notes += report["skill_notes"]
    out.say()
    out.items([*notes, *report["notes"]])

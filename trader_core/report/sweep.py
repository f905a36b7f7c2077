"""A sweep's report, which the terminal, the JSON and the page show.

A setting is one combination of the grid's values. Its lead is its yearly return over that of
holding the same symbols with as much invested.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import combinations
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from trader_core.analysis import metrics, tuning
from trader_core.analysis.tuning import SweepReturns
from trader_core.api import fmt
from trader_core.config.grid import label, shown
from trader_core.report.amounts import money
from trader_core.report.comparison import MADE_UP, SURVIVORS, UNVERIFIED
from trader_core.report.hindsight import hindsights
from trader_core.report.members import members_note, members_record
from trader_core.report.sentences import plural, yearly
from trader_core.report.tables import MEASURES, ReportTable, holding_label

Report = Mapping[str, Any]

SWEEP_MEASURES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "lead": ("Lead a year", fmt.percent),
    "information_ratio": ("Lead per risk", fmt.number),
    **{key: MEASURES[key] for key in ("total_return", "sharpe", "max_drawdown", "exposure")},
}
_MOST_KEYS_MAPPED = 5
_LEAD = (
    "A setting's lead is over holding the same symbols, with as much invested as it had on "
    "average. The best has the largest lead per risk."
)


def sweep_report(trial: SweepReturns) -> dict[str, Any]:
    """Return what `trader sweep --json` prints: each setting's measures, and two `answers`.

    One says whether the best setting beats holding by more than luck. The other says what choosing
    a setting anew each year would have made.
    """
    settings = [
        {
            "values": trial.values[at],
            **metrics.of_returns(trial.returns[at]),
            "exposure": metrics.exposure(trial.cash[at], trial.equity[at]),
            "lead": None if metrics.volatility(lead) is None else yearly(float(lead.mean())),
            "information_ratio": metrics.sharpe(lead),
            "faulted": trial.faulted[at],
        }
        for at, lead in enumerate(trial.excess)
    ]
    best = trial.best
    sources, in_hindsight = trial.sources, _hindsight_answer(trial)
    p_value = None if in_hindsight else tuning.p_value(trial.excess)
    is_more_than_luck = (
        p_value is not None and p_value < tuning.LEVEL and trial.excess[best].mean() > 0
    )
    uses = [(model, str(trial.days[at])) for model in sources.models for at in (0, -1)]
    labels = hindsights(uses)
    report: dict[str, Any] = {
        "book": trial.book,
        "from": str(trial.days[0]),
        "to": str(trial.days[-1]),
        "days": trial.excess.shape[1],
        "p_value": p_value,
        "best": None if best is None else settings[best],
        "winner": trial.values[best] if best is not None and is_more_than_luck else None,
        "baseline": {"symbols": trial.symbols, **metrics.of_returns(trial.holding)},
        "walk_forward": _walk_forward(trial),
        "grid": {key: list(values) for key, values in trial.grid.items()},
        "settings": settings,
        "made_up": trial.made_up,
        "members": members_record(trial.members),
        "notes": list(_notes(trial)),
    }
    doubts = [one.sentence for one in labels if one.days != "after"]
    if labels:
        cost = "an unknown amount" if sources.cost is None else money(sources.cost)
        bill = f"Its sources' replies cost {cost}, which no setting's return is charged."
        report["notes"] += [*(one.sentence for one in labels if one.days == "after"), bill]
        report["hindsight"] = list(map(asdict, labels))
        report["model_cost"] = None if sources.cost is None else float(sources.cost)
    luck = " ".join([in_hindsight or _luck_answer(report), *doubts])
    return {"answers": [luck, _walk_forward_answer(report)], **report}


def _hindsight_answer(trial: SweepReturns) -> str | None:
    """Return why no setting can win, if the book's sources may have known some days' outcomes."""
    doubts = trial.sources.doubts
    if not (doubts and doubts.taints_readers.any()):
        return None
    last = int(np.flatnonzero(doubts.taints_readers)[-1])
    if not doubts.is_ruled_out[last]:
        cause = doubts.test.failure if doubts.test else "there are too few days for that"
        return f"There is no verdict, since a source's memory was not tested: {cause}."
    answer = (
        f"There is no verdict, since a source may have known how the days up to {trial.days[last]} "
        "turned out."
    )
    if later := trial.days[last + 1 :]:
        return f"{answer} Sweep from {later[0]} on."
    return answer


def _notes(trial: SweepReturns) -> Iterator[str]:
    """Yield the sentences on the data, which qualify every figure."""
    if trial.members:
        yield members_note(trial.members)
    if trial.made_up:
        yield MADE_UP
    elif not (trial.members and trial.members.has_leavers):
        yield SURVIVORS
    if trial.sources.has_signals:
        yield UNVERIFIED


def _walk_forward(trial: SweepReturns) -> dict[str, Any] | None:
    """Return the results of following, each year, the setting that had done best until then.

    It is None if there are too few years to choose by.
    """
    choices = trial.choices
    if not choices:
        return None
    returns = trial.returns
    start = choices[0].days.start
    own = np.concatenate([returns[choice] for choice in choices])
    exposure = float(np.concatenate([trial.invested[choice] for choice in choices]).mean())
    return {
        "from": str(trial.days[start]),
        **metrics.of_returns(own),
        "exposure": exposure,
        "baseline_return": metrics.total_return(trial.holding[start:]),
        "scaled_baseline_return": metrics.total_return(exposure * trial.holding[start:]),
        "hindsight_return": float(np.prod(1 + returns[:, start:], axis=1).max() - 1),
        "years": [
            {
                "year": trial.days[choice.days.start + 1].year,
                "values": trial.values[choice.setting],
                "total_return": metrics.total_return(returns[choice]),
                "baseline_return": metrics.total_return(trial.holding[choice.days]),
            }
            for choice in choices
        ],
    }


def _luck_answer(report: Report) -> str:
    """Return the sentences on whether the best setting beats holding by more than luck."""
    best = report["best"]
    count = len(report["settings"])
    p_value = report["p_value"]
    if report["days"] < tuning.FEWEST_DAYS:
        days = f"{report['days']} {plural('day', report['days'])}"
        return f"Nothing can be told from luck in {days}. That takes {tuning.FEWEST_DAYS} or more."
    if p_value is None or best is None:
        return "No setting has traded, so there is nothing to judge."
    symbols = report["baseline"]["symbols"]
    holding = f"holding the same {symbols:,} symbols" if symbols > 1 else "holding the symbol"
    rank = f"The best of {count:,}" if count > 1 else "The only one"
    which = f"{rank}, {label(best['values'])},"
    lead = fmt.percent(abs(best["lead"]), signed=False)
    chance = f"p = {p_value:.3f}" if p_value else "p < 0.001"
    alike = f"holding with as much invested ({best['exposure']:.0%})"
    doubt = " It had faults, so it did not always follow its rule." if best["faulted"] else ""
    if report["winner"]:
        return (
            f"There is a winner against {holding}. {which} is {lead} a year ahead of {alike}, "
            f"which is more than luck ({chance}). Expect less than that in future, since it was "
            f"picked for doing well.{doubt}"
        )
    if tuning.LEVEL <= p_value < 0.1:
        chance += f", and a winner takes under {tuning.LEVEL}"
    verdict = f"No setting beats {holding} by more than luck ({chance}). {which} is {lead} a year"
    if best["lead"] <= 0:
        return f"{verdict} behind {alike}.{doubt}"
    return f"{verdict} ahead of {alike}, as luck alone could leave it.{doubt}"


def _walk_forward_answer(report: Report) -> str:
    """Return the sentences on what choosing a setting year by year would have made."""
    walk = report["walk_forward"]
    if not walk:
        return (
            "Choosing year by year cannot be tried. That takes trades in three calendar years to "
            "choose by, and a fourth."
        )
    own, whole, scaled, hindsight = (
        fmt.percent(walk[f"{key}_return"])
        for key in ("total", "baseline", "scaled_baseline", "hindsight")
    )
    return (
        f"Choosing each year by the best Sharpe ratio so far would have made {own} since "
        f"{walk['from']}, with {walk['exposure']:.0%} invested. Holding made {whole}, or {scaled} "
        f"with as much invested. Hindsight picks a setting that made {hindsight}."
    )


def settings_table(report: Report, most: int | None = None) -> ReportTable:
    """Return the table of the `most` best settings (None for all), and a last row for holding."""

    def best_first(setting: Report) -> float:
        ratio = setting["information_ratio"]
        return np.inf if ratio is None else -float(ratio)

    settings = report["settings"]
    ranked = sorted(settings, key=best_first)[:most]
    rows = []
    for setting in ranked:
        name = ", ".join(map(shown, setting["values"].values()))
        if setting == report["best"]:
            name += " (best)"
        if setting["faulted"]:
            name += " (faults)"
        rows.append([name, *(show(setting[key]) for key, (_, show) in SWEEP_MEASURES.items())])
    baseline = report["baseline"]
    held = [show(baseline[k]) if k in baseline else "" for k, (_, show) in SWEEP_MEASURES.items()]
    rows.append([holding_label(baseline["symbols"]), *held])
    caption = _LEAD
    if len(settings) > len(ranked):
        caption += f" `--detail` has {len(settings) - len(ranked):,} more."
    return ReportTable(
        f"Settings of {report['book']}, {report['from']} to {report['to']}",
        [", ".join(settings[0]["values"]), *(title for title, _ in SWEEP_MEASURES.values())],
        rows,
        caption=caption,
    )


def years_table(report: Report) -> ReportTable:
    """Return the table of the setting that was chosen for each year, and of how it did."""
    years = report["walk_forward"]["years"] if report["walk_forward"] else []
    rows = [
        [
            str(year["year"]),
            label(year["values"]),
            *(fmt.percent(year[key]) for key in ("total_return", "baseline_return")),
        ]
        for year in years
    ]
    caption = "Each year has that setting's own return. Changing over is taken to cost nothing."
    return ReportTable(
        "Choosing year by year", ["Year", "Chosen", "Return", "Holding"], rows, 2, caption
    )


class HeatMap(NamedTuple):
    """A grid of the settings' mean yearly lead over holding, by the values of two swept keys.

    `across` is the key of the columns, and `down` that of the rows, or None if only one is mapped.
    """

    down: str | None
    across: str
    columns: Sequence[str]
    rows: Mapping[str, Sequence[float | None]]
    """The mean lead of the settings with those two values; None if there is none."""
    best: tuple[str, str] | None
    """The row and the column in which the best setting lies."""


def heat_maps(report: Report) -> Iterator[HeatMap]:
    """Yield a heat map for each pair of the swept keys that vary, or one map if there is no pair.

    Only the five keys with the most values are used.
    """
    settings = [({k: shown(v) for k, v in s["values"].items()}, s) for s in report["settings"]]
    axes = {key: list(dict.fromkeys(map(shown, values))) for key, values in report["grid"].items()}
    best = {k: shown(v) for k, v in report["best"]["values"].items()} if report["best"] else {}
    longest = sorted(axes, key=lambda key: -len(axes[key]))[:_MOST_KEYS_MAPPED]
    keys = [key for key in axes if key in longest and len(axes[key]) > 1] or longest[:1]
    pairs: Sequence[tuple[str | None, str]] = list(combinations(keys, 2)) or [(None, keys[0])]
    for down, across in pairs:
        leads: dict[tuple[str, str], list[float]] = {}
        for values, one in settings:
            if one["lead"] is not None:
                row = values[down] if down else ""
                leads.setdefault((row, values[across]), []).append(one["lead"])
        row_labels = axes[down] if down else [""]
        rows = {
            row: [fmean(leads[row, c]) if (row, c) in leads else None for c in axes[across]]
            for row in row_labels
        }
        place = (best[down] if down else "", best[across]) if best else None
        yield HeatMap(down, across, axes[across], rows, place)

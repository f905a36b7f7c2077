"""A book's skill sheet as the commands report it: its figures, and the sentences that lead them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from trader_core.analysis.comparison import Comparison, Scope
from trader_core.analysis.figures import Figure
from trader_core.analysis.performance import Performance
from trader_core.analysis.scoring import FEWEST_SYMBOLS
from trader_core.analysis.segments import has_a_stand_in
from trader_core.analysis.sheet import MONTHLY_FROM, Sheet
from trader_core.analysis.skill import Skills
from trader_core.analysis.top_fifth import Trading
from trader_core.api import fmt
from trader_core.api.errors import InputError
from trader_core.journal.journal import Journal
from trader_core.report.comparison import MADE_UP, UNVERIFIED
from trader_core.report.health import unfinished_note
from trader_core.report.sentences import listing, plural
from trader_core.report.skill import book_record
from trader_core.report.skill_notes import how_to_test_memory, notes_on_memory_and_tries

Record = dict[str, Any]

_TABLES = ("daily", "monthly", "decay", "quantiles", "slices", "contributions", "costs")
_FIGURES = (
    *("rank_ic", "rank_ic_low", "rank_ic_high", "lasts_days", "rebalance"),
    *("top", "turnover", "break_even_bps"),
)
_TOO_GOOD = 0.7  # A rank IC.
_LUCK = (
    "Only the first sentence is a verdict. The other ranges are narrower, and only hints: one "
    "slice in twenty stands out by luck."
)


def sheet_report(skills: Skills, book: Performance) -> Record:
    """Return what `trader skill --json` prints. A book with no day that counts has no figures."""
    comparison, skill = skills.comparison, skills.of(book)
    verdict = book_record(comparison, skills, book)
    report = {
        "book": book.name,
        **{key: value for key, value in verdict.items() if key not in ("sentence", "trades_on")},
        "to": skill.days[-1] if skill and skill.days else None,
        "stand_in": has_a_stand_in(book.setup_on(comparison.last)),
        "made_up": bool(comparison.journal.header.made_up),
        "answers": [verdict["sentence"]],
        "findings": [],
        **dict.fromkeys(_FIGURES),
        **{table: [] for table in _TABLES},
        "notes": list(_notes(skills, book, verdict)),
    }
    if skill and skill.days:
        sheet = Sheet(skills, book, skill)
        report |= _figures(sheet)
        report["answers"] += [_how_long(sheet, verdict["verdict"]), _at_what_cost(sheet)]
        report["findings"] = list(_findings(sheet)) if sheet.lasts_days else []
        if verdict["verdict"] == "skill":
            keys = f'top = {sheet.top} and rebalance = "{sheet.rebalance}"'
            report["notes"].append(f"The costs are those of a top_ranked book with {keys}.")
        if report["rank_ic"] is None:
            report["notes"].append(
                f"The fifths and the rank IC need days with {FEWEST_SYMBOLS} fresh scores that "
                "differ. The verdict also uses those of the five sessions before."
            )
        report["notes"].append(_LUCK)
    return report


def sheet_of(journal: Journal, name: str | None, scope: Scope) -> Record:
    """Return the report on a journal's book, or else on the reference of the skill scores.

    A book that only trades on one other's outlooks gets that of its source.
    """
    comparison = Comparison(journal, scope)
    if name and comparison.all_books.get(name) not in comparison.shown:
        comparison = Comparison(journal, replace(scope, against=name))
    if not comparison.shown:
        raise InputError(f"{journal.path} has no days yet. Run `trader run` or `trader backtest`.")
    skills = Skills(comparison)
    book = comparison.all_books[name] if name else skills.reference
    sources = comparison.sources_of(book, comparison.last)
    if len(sources) != 1 or skills.of(book):
        return sheet_report(skills, book)
    report = sheet_report(skills, sources[0])
    report["notes"].insert(0, f"{book.name} trades on the outlooks of {sources[0].name}.")
    return report


def _bounded(key: str, figure: Figure, prefix: str = "") -> Record:
    """Return a figure as entries of a record: its mean under `key`, then `low` and `high`."""
    return {key: figure.mean, f"{prefix}low": figure.low, f"{prefix}high": figure.high}


def _figures(sheet: Sheet) -> Record:
    """Return the entries in `_FIGURES` and in `_TABLES`."""
    skill, trading = sheet.skill, sheet.trading[sheet.rebalance]
    daily = zip(skill.days, skill.scores.tolist(), skill.counts.tolist(), strict=True)
    return {
        **_bounded("rank_ic", sheet.spread.rank_ic, "rank_ic_"),
        "lasts_days": sheet.lasts_days,
        "rebalance": sheet.rebalance,
        "top": sheet.top,
        "turnover": trading.turnover,
        "break_even_bps": trading.break_even_bps.mean,
        "daily": [{"date": day, "score": score, "symbols": count} for day, score, count in daily],
        "monthly": [
            {"month": month, **_bounded("score", score), "days": days}
            for month, (score, days) in sheet.monthly.items()
        ],
        "decay": [{"day": n, **_bounded("score", one)} for n, one in enumerate(sheet.decay, 1)],
        "quantiles": [
            {"quantile": number, **_bounded("mean_return", one)}
            for number, one in enumerate(sheet.spread.quantiles, 1)
        ],
        "slices": [
            {"kind": one.kind, "name": one.name, **_bounded("score", one.score), "share": one.share}
            for one in sheet.slices
        ],
        "contributions": [
            {"book": name, **_bounded("score", one)} for name, one in sheet.contributions.items()
        ],
        "costs": list(map(_trading_record, sheet.trading.values())),
    }


def _trading_record(trading: Trading) -> Record:
    return {
        "rebalance": trading.rebalance,
        "turnover": trading.turnover,
        "yearly_turnover": trading.yearly_turnover,
        **_bounded("yearly_gain", trading.yearly_gain, "yearly_gain_"),
        **_bounded("break_even_bps", trading.break_even_bps),
    }


def _how_long(sheet: Sheet, verdict: str) -> str:
    """Return the sentence on how long the edge lasts, and how often to rebalance."""
    days = sheet.lasts_days
    if not days:
        return "No edge shows on the first day, so how long one lasts cannot be said."
    length = f"{days} {plural('day', days)}"
    length = f"{length} or more" if days == len(sheet.followed) else f"about {length}"
    opening = "The edge" if verdict == "skill" else "If the edge is real, it"
    if days >= MONTHLY_FROM and sheet.rebalance == "weekly":
        length += " but fades"
    return f"{opening} lasts {length}, so rebalance {sheet.rebalance}."


def _at_what_cost(sheet: Sheet) -> str:
    """Return the sentence on what trading the best fifth gains, and the cost that takes it all."""
    trading = sheet.trading[sheet.rebalance]
    cost, low, high = trading.break_even_bps
    subject = f"Trading its best {sheet.top:,} {sheet.rebalance}"
    if cost is None or low is None or high is None:
        return "There are too few days to say what it would earn."
    if cost <= 0:
        return f"{subject} earned no more than holding all, even at no cost."
    gain = fmt.percent(trading.yearly_gain.mean, signed=False)
    whole = "all" if sheet.covers_its_universe else "all that it scores"
    return (
        f"{subject} gained {gain} a year over holding {whole}, which is gone at a cost of "
        f"{cost:.1f} bps a trade ({low:z.1f} to {high:z.1f})."
    )


def _findings(sheet: Sheet) -> Iterator[str]:
    """Yield a sentence on each place where an edge is, or is plainly not."""
    if (sheet.spread.rank_ic.mean or 0) > _TOO_GOOD:
        yield "No forecast is this good. Check that the scores do not hold the returns themselves."
    top, bottom = sheet.spread.top_lead.is_positive, sheet.spread.bottom_lag.is_positive
    if top and bottom:
        yield "It shows both in the stocks to buy and in those to avoid."
    elif top:
        yield "It shows only in the stocks to buy."
    elif bottom:
        yield "It shows only in the stocks to avoid, from which a long-only book gains little."
    sections = [one for one in sheet.slices if one.kind == "section"]
    for shown, without in zip(sections[::2], sections[1::2], strict=False):
        if shown.score.is_positive and (without.score.high or 0) < (shown.score.low or 0):
            yield f"It is stronger {shown.name} than without."
    sectors = [one for one in sheet.slices if one.kind == "sector"]
    whole = sheet.decay[0].high or 0
    if strong := [one.name for one in sectors if (one.score.low or 0) > whole]:
        yield f"It is strongest in {listing(strong)}."
    measured = {name: one for name, one in sheet.contributions.items() if one.low is not None}
    if copied := [name for name, one in measured.items() if not one.is_positive]:
        yield f"It adds nothing that shows to {listing(copied, 'or')}."


def _notes(skills: Skills, book: Performance, verdict: Record) -> Iterator[str]:
    """Yield the sentences that qualify a sheet."""
    comparison = skills.comparison
    journal, setup = comparison.journal, book.setup_on(comparison.last)
    yield from filter(None, [unfinished_note(journal)])
    if journal.header.made_up:
        yield MADE_UP
    if has_a_stand_in(setup):
        yield "A stand-in gave these outlooks, so they say nothing about language models."
    if verdict["unverified"]:
        yield UNVERIFIED
    scored = {book.name: skills.of(book)}
    yield from notes_on_memory_and_tries(scored, skills.tests, how_to_test_memory(journal))

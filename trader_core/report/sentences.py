"""Puts the findings of a comparison into words."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from trader_core.analysis.agreement import HORIZON
from trader_core.analysis.metrics import TRADING_DAYS
from trader_core.analysis.pairs import Pair
from trader_core.analysis.segments import SetupChange
from trader_core.analysis.verdict import FIRST_DAY, smallest_mean
from trader_core.api import fmt
from trader_core.report.amounts import money

RELATIONS = {"ahead": "ahead of", "behind": "behind", "undecided": "undecided against"}
_NOTABLE_EXPOSURE_GAP = 0.1

_MOST_NAMED = 6


def plural(noun: str, count: int) -> str:
    """Return the noun as it stands after this count: with an "s", unless the count is 1."""
    return noun if count == 1 else f"{noun}s"


def listing(names: Sequence[str], conjunction: str = "and") -> str:
    """Join names as "a, b and c"."""
    return f" {conjunction} ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def short_listing(names: Sequence[str], conjunction: str = "and") -> str:
    """Join names as `listing` does, but over six as the first five and "35 more"."""
    if len(names) > _MOST_NAMED:
        names = [*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1:,} more"]
    return listing(names, conjunction)


def score(value: float | None) -> str:
    """Format a skill score with its sign and three decimals, such as "+0.031". None gives "n/a"."""
    return fmt.ABSENT if value is None else f"{value:+z.3f}"


def verdict(pair: Pair, shadows: int) -> str:
    """Return the sentences on whether a shadow's returns are ahead of the reference's.

    `shadows` is the number of books that are compared with the reference.
    """
    found = pair.verdict
    name, other = pair.shadow.name, pair.reference.name
    since = f"{found.days} {plural('day', found.days)} since {pair.days[0]}"
    left_out = []
    if halted := len(pair.days) - 1 - found.days - pair.remembered:
        left_out.append(f"{halted} halted")
    if pair.remembered:
        left_out.append(f"{pair.remembered} that a model may remember")
    if left_out:
        since += f" (without {' and '.join(left_out)})"
    if found.deviation is None:
        return f"{name} is undecided against {other}: {since}, and a verdict takes {FIRST_DAY}."
    if not pair.differences.any():
        return f"{name} is undecided against {other}: their returns were identical on all {since}."
    standing = f"{name} is {RELATIONS[found.word]} {other}"
    gross = pair.before_model_cost
    if gross.mean == gross.deviation == 0:
        return (
            f"{standing}, and the gap is the model's bill: {_who_paid_more(pair)}. "
            f"Before that, their returns were identical on all {since}."
        )
    mean, low, high = (fmt.percent(yearly(value)) for value in (found.mean, found.low, found.high))
    parts = [f"{standing}: {mean} a year ({low} to {high}) over {since}."]
    if found.word == "undecided":
        least = smallest_mean(found.deviation, found.days + TRADING_DAYS, shadows) * TRADING_DAYS
        parts.append(f"Even a year from now, returns will show only a gap of {least:.1%} or more.")
    elif gross.word != found.word:
        parts.append(
            f"That is the model's bill: {_who_paid_more(pair)}. Before it, it is {gross.word}."
        )
    ours, theirs = (b.exposure(pair.days[0], pair.days[-1]) for b in (pair.shadow, pair.reference))
    if ours is not None and theirs is not None and abs(ours - theirs) >= _NOTABLE_EXPOSURE_GAP:
        parts.append(f"It may only reflect exposure: {ours:.0%} invested against {theirs:.0%}.")
    if not pair.net_of_model_cost:
        parts.append("Model cost is unknown, and left out.")
    return " ".join(parts)


def yearly(daily: float | None) -> float | None:
    """Return a daily mean as a yearly one, without compounding. None stays None."""
    return None if daily is None else daily * TRADING_DAYS


def _who_paid_more(pair: Pair) -> str:
    """Return a clause on which book of the pair paid more for its model, and how much more."""
    books = pair.shadow, pair.reference
    ours, theirs = (book.model_cost(pair.days[0], pair.days[-1]) or Decimal(0) for book in books)
    dearer = pair.reference if ours < theirs else pair.shadow
    clause = f"{dearer.name} paid {money(abs(ours - theirs), pair.shadow.currency)} more"
    if any(book.unmeasured_calls(pair.days[0], pair.days[-1]) for book in books):
        return f"{clause}, as far as it was measured"
    return clause


def confidence(score: Mapping[str, Any]) -> str:
    """Return a sentence on whether a book's stated confidence predicts how its trades turn out.

    `score` is the record from `score_confidence`.
    """
    if not score["enough"]:
        count = sum(band["count"] for band in score["bands"])
        finding = f"cannot be judged yet: {count} buys and sells have a {HORIZON}-day outcome"
    elif not score["interval"]:
        finding = "cannot be judged: there is no variation to go by"
    else:
        low, high = score["interval"]
        if low > 0:
            how = "better outcomes"
        elif high < 0:
            how = "worse outcomes"
        else:
            how = "nothing so far"
        figures = f"correlation {score['correlation']:+.2f}; {low:+.2f} to {high:+.2f}"
        finding = f"predicts {how} ({figures})"
    return f"The confidence of {score['book']} {finding}."


def slippage(found: Mapping[str, Any]) -> str:
    """Return sentences that compare the cost of the live book's real fills with the simulator's.

    `found` is the record from `real_slippage`.
    """
    if found["real_bps"] is None:
        return f"No fill of {found['book']} can be held against the simulator's price yet."
    return (
        f"On {found['measured']} of {found['fills']} real fills, {found['book']} paid "
        f"{found['real_bps']:z.1f} bps in slippage and fees, where the simulator charges "
        f"{found['simulated_bps']:.1f}. So {found['return_effect']:+z.2%} of its return against "
        "the shadows is execution, not decisions."
    )


def changes(changed: Iterable[SetupChange], separator: str = "; ") -> str:
    """Describe the changes of a book's setup in one line."""
    edit, others = _instructions_apart(changed)
    parts = [f"its instructions {edit}"] if edit else []
    return separator.join([*parts, *map(_describe_change, others)])


def contrast(changed: Iterable[SetupChange]) -> str:
    """Describe how one book's setup differs from another's, such as "without news"."""
    edit, others = _instructions_apart(changed)
    parts = ["other instructions"] if edit else []
    return "; ".join([*parts, *_in_plain_words(others)])


def _source_change(name: str, changed: Iterable[SetupChange]) -> str:
    """Describe what has changed in the setup of the source of that name."""
    edit, others = _instructions_apart(changed)
    parts = [f"the instructions of its source {name} {edit}"] if edit else []
    if others:
        parts.append(f"its source {name} ({'; '.join(_in_plain_words(others))})")
    return "; ".join(parts)


def _instructions_apart(changed: Iterable[SetupChange]) -> tuple[str | None, list[SetupChange]]:
    """Return what happened to an `instructions` file, such as "were edited", and the other changes.

    Those lack the template's change, unless that has a further cause. A plugin's own setting of
    that name is no such file: its value is not in the strategy's stamp.
    """
    changed = list(changed)
    found = {(change.part, change.key): change for change in changed}
    setting, template = found.get(("setting", "instructions")), found.get(("template", "template"))
    if not (setting and template):
        return None, changed
    was = [stamp.removesuffix(f"+{setting.old}") for stamp in template.old[1]]
    now = [stamp.removesuffix(f"+{setting.new}") for stamp in template.new[1]]
    if (was, now) == (template.old[1], template.new[1]):
        return None, changed
    others = [change for change in changed if change not in (setting, template)]
    if was != now:
        others.append(template._replace(old=(template.old[0], was), new=(template.new[0], now)))
    if setting.old and setting.new:
        return "were edited", others
    return "now come from a file" if setting.new else "no longer come from a file", others


def _in_plain_words(changed: Sequence[SetupChange]) -> list[str]:
    """Describe each change without the template's ids. Name a mere effect only if it is all."""
    parts, effects = [], []
    for change in changed:
        if change.part == "template":
            parts += _section_changes(change.old[1], change.new[1])
            effects.append("its sections' settings, feeds or order")
        elif change.part == "schema":
            effects.append(_describe_change(change))
        else:
            parts.append(_describe_change(change))
    return parts or effects


def _section_changes(old: Sequence[str], new: Sequence[str]) -> list[str]:
    """Describe how the sections differ between two templates, given their stamps.

    The first two of those are the frame's and the strategy's.
    """
    was, now = ({_name_in(stamp): stamp for stamp in stamps[2:]} for stamps in (old, new))
    parts = []
    for word, names in (("without", was.keys() - now), ("with", now.keys() - was)):
        if names:
            parts.append(f"{word} {', '.join(sorted(names))}")
    versions = [(old[0], new[0]), *((was[name], now[name]) for name in was if name in now)]
    return parts + [f"{before} -> {after}" for before, after in versions if before != after]


def section_names(stamps: Sequence[str]) -> list[str]:
    """Return the names of a template's sections, given its stamps."""
    return list(map(_name_in, stamps[2:]))


def _name_in(stamp: str) -> str:
    """Return the plugin's name in a stamp, such as "news" in "news@1"."""
    return stamp.partition("@")[0]


def _describe_change(change: SetupChange) -> str:
    """Describe one change of a book's setup in a few words, such as "period 14 -> 7"."""
    part, key, old, new = change
    match part:
        case "live":
            return "became live" if new else "became a shadow"
        case "broker":
            return f"moved from the simulator to {new}"
        case "strategy":
            return f"strategy {old} -> {new}"
        case "costs":
            return "trading costs"
        case "schedule":
            return f"schedule {old or 'daily'} -> {new or 'daily'}"
        case "guards":
            return f"guards {guards(old)} -> {guards(new)}"
        case "universe":
            return "its symbols"
        case "source":
            return _source_change(key, new)
        case "schema":
            return "reply schema"
        case "tools":
            old, new = old or {}, new or {}
            words = {(True, False): "without", (False, True): "with", (True, True): "a change in"}
            names = [name for name in {**old, **new} if old.get(name) != new.get(name)]
            return ", ".join(f"{words[name in old, name in new]} the tool {name}" for name in names)
        case "template":
            (old_id, old_stamps), (new_id, new_stamps) = old, new
            stamps = [f"-{stamp}" for stamp in old_stamps if stamp not in new_stamps]
            stamps += [f"+{stamp}" for stamp in new_stamps if stamp not in old_stamps]
            return (
                f"template {old_id} -> {new_id} ({' '.join(stamps) or 'settings, feeds or order'})"
            )
    return f"{key} {_short_value(old)} -> {_short_value(new)}"


def guards(recorded: Iterable[tuple[str, Mapping[str, Any]]] | None) -> str:
    """Describe a book's recorded guards by stamp and settings, or return "none"."""

    def named(stamp: str, settings: Mapping[str, Any]) -> str:
        keys = ", ".join(f"{key} {_short_value(value)}" for key, value in settings.items())
        return f"{stamp} ({keys})" if keys else stamp

    return " and ".join(named(*guard) for guard in recorded or ()) or "none"


def _short_value(value: object) -> str:
    """Format a setting's value in at most 30 characters. None reads "off"."""
    if value is None:
        return "off"
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return text if len(text) <= 30 else f"{text[:27]}..."

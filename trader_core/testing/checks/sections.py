"""What every section must keep to."""

import json
import re
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from types import FrameType
from typing import Any

import numpy as np

from trader_core.api.errors import NoCoverage
from trader_core.api.section import Context, Facts, Section
from trader_core.common.json_text import dump, load
from trader_core.common.own_data import inherit_own_data, on_behalf_of, refuse_a_known_caller
from trader_core.prompt.sections import OF_A_BOOK, gather_block
from trader_core.prompt.template import Slot, render_block
from trader_core.testing.builders import flat_bars, random_walk
from trader_core.testing.checks.contracts import CheckOptions
from trader_core.testing.checks.fingerprints import wording_matches
from trader_core.testing.checks.results import (
    Check,
    CheckFailed,
    NotTested,
    explain_error,
    require,
    without_calls,
)
from trader_core.testing.markets import context_for_checks

KeyPath = tuple[str | int, ...]
"""The keys and indexes that lead to one value in a section's facts."""

_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_LEAK = re.compile(r"\b(?:nan|NaN|None|null|inf)\b")
_CLOCKS = {"now", "utcnow", "today", "time_ns", "monotonic", "perf_counter", "localtime", "gmtime"}
_USE_FMT = "Print each fact with `fmt`, which shows n/a, and give none a default."


def section_checks(section: Section, options: CheckOptions) -> Iterator[Check]:
    """Yield the checks of a section, and of the one that stands in for it in a portfolio."""
    checks = _own_checks(section, options)
    yield from checks if options.allow_calls else without_calls(type(section), checks)
    if (other := section.for_portfolio) and not isinstance(section, other):
        inherit_own_data(type(section), other)
        checks = section_checks(on_behalf_of(other, other, section.config), options)
        yield from ((f"for a portfolio: {name}", work) for name, work in checks)


def _own_checks(section: Section, options: CheckOptions) -> Iterator[Check]:
    """Yield the checks of this one section."""
    facts: list[Facts] = []
    yield "facts survive JSON", lambda: facts.append(_check_gather(section, options))
    yield "gather, samples and render use the same keys", partial(_check_keys, section, facts)
    yield "render is pure", partial(_check_render_is_pure, section)
    yield "absent facts show as absent", partial(_check_absent_facts, section)
    yield "wording matches its version", partial(wording_matches, "section", section)


def _samples(section: Section) -> list[Any]:
    """Return the section's made-up facts, `samples`, via JSON. Fail if one is not JSON-safe."""
    try:
        return [json.loads(dump(sample)) for sample in section.samples]
    except Exception as error:
        raise CheckFailed(
            f"A sample is not JSON-safe: {error}. Use numbers, text, dates, lists and dicts."
        ) from None


def _render(section: Section, facts: object) -> str:
    """Render facts after a trip through JSON, as a prompt does."""
    return render_block(section, load(dump(facts)))


def _check_gather(section: Section, options: CheckOptions) -> Facts:
    """Check `gather` on made-up data, and return the first facts that it finds.

    If it finds none there, it is tried on the user's own data.
    """
    contexts = {
        "a full history": context_for_checks(random_walk(400), full=True),
        "one bar and no other data": context_for_checks(random_walk(1)),
        "unchanging prices": context_for_checks(flat_bars()),
    }
    found = [_gather(section, label, context) for label, context in contexts.items()]
    for facts in found:
        if facts is not None:
            return facts
    for context in options.contexts():
        if (own := _gather(section, context.symbol, context)) is not None:
            return own
    raise NotTested("`gather` has found nothing, in made-up data or in any that was at hand")


def _gather(section: Section, label: str, context: Context) -> Facts | None:
    """Gather and render once, and return the facts, or None if there are none.

    Fail if the section raises, or prints a word such as nan. `label` names the data in the message.
    """
    refuse_a_known_caller(type(section))
    given = context if section.scope in OF_A_BOOK else replace(context, book=None, books={})
    try:
        with np.errstate(all="ignore"):
            block = gather_block(Slot(section), given)
    except NoCoverage:
        return None
    except Exception as error:
        raise CheckFailed(f"With {label}: {explain_error(error)}") from None
    if leak := _LEAK.search(block.text):
        raise CheckFailed(f"With {label}, it prints {leak[0]!r}. {_USE_FMT}")
    facts: Facts = load(dump(block.facts))
    return facts


def _check_keys(section: Section, found: list[Facts]) -> None:
    """Fail if `render` reads a key that no sample has, or that `gather` spells otherwise.

    `found` has the one set of facts that `gather` gave. If it is empty, the spelling is not tested.
    """

    def keys_read(facts: Facts) -> set[str]:
        """Return the top-level keys that `render` reads from these facts."""
        read = set()

        class KeyRecorder(dict[str, Any]):
            """Facts that note which of their keys are read."""

            def __getitem__(self, key: str) -> Any:
                read.add(key)
                return self.get(key)

        section.render(KeyRecorder(load(dump(facts))))
        return read

    samples = _samples(section)
    sampled = set().union(*samples)
    read = set().union(*map(keys_read, samples))
    if read - sampled:
        key = min(read - sampled)
        raise CheckFailed(
            f"`render` reads {key!r}, which no sample has. Mend the spelling, or add it."
        )
    if not found:
        raise NotTested("there are no gathered facts")
    [gathered] = found
    lacking = keys_read(gathered) - gathered.keys()
    unused = gathered.keys() - sampled - read
    if lacking and unused:
        raise CheckFailed(
            f"`render` reads {min(lacking)!r}, but `gather` returns {min(unused)!r}. Use one name."
        )


def _check_render_is_pure(section: Section) -> None:
    """Fail if `render` reads a clock or a file, or words the same facts in two ways."""
    advice = "Do that in `gather`, and pass the result as a fact; `context.as_of` is the time."
    calls = []

    def watch(frame: FrameType, event: str, function: Any) -> None:
        """Note each call of a built-in function that reads a clock or opens a file."""
        if event == "c_call":
            name, module = function.__name__, getattr(function, "__module__", None)
            if (
                name in _CLOCKS
                or module == "time"
                or (name, module) in {("open", "io"), ("open", "_io")}
            ):
                calls.append(name)

    for sample in _samples(section):
        first = _render(section, sample)  # Also lets lazy imports happen unwatched.
        sys.setprofile(watch)
        try:
            second = _render(section, sample)
        finally:
            sys.setprofile(None)
        if calls:
            raise CheckFailed(
                f"`render` calls {calls[0]}(), so its prompts cannot be rebuilt. {advice}"
            )
        require(
            first == second, f"`render` words the same facts in two ways. Keep no state. {advice}"
        )


def _check_absent_facts(section: Section) -> None:
    """Take each fact out of each sample in turn, and fail unless `render` shows it as absent."""
    for sample in _samples(section):
        numeric = [path for path, value in _removable_facts(sample) if _is_number(value)]
        for path, value in _removable_facts(sample):
            # A default of 0 would hide behind a sample whose value is 0.
            present = _replaced(sample, [path], 7) if value == 0 and path in numeric else sample
            name = ".".join(map(str, path))
            _check_without(section, repr(name), present, [path], path in numeric)
        _check_without(section, "every number", sample, numeric, True)
        _check_without(section, "every fact", sample, [(key,) for key in sample], False)


def _check_without(
    section: Section, label: str, sample: Any, paths: list[KeyPath], numeric: bool
) -> None:
    """Render a sample without the facts at `paths`. Fail on an error, or a word such as None.

    If those facts are `numeric`, also fail if another number takes their place.
    """
    whole = _render(section, sample)
    try:
        text = _render(section, _replaced(sample, paths, None))
    except Exception as error:
        raise CheckFailed(f"With {label} missing, `render` raises {error!r}. {_USE_FMT}") from None
    new_leaks = Counter(_LEAK.findall(text)) - Counter(_LEAK.findall(whole))
    if new_leaks:
        leak = next(iter(new_leaks))
        raise CheckFailed(f"With {label} missing, it prints {leak!r}. {_USE_FMT}")
    if not numeric:
        return
    # A new sentence may have numbers of its own. An old one with another number has invented it.
    shapes = set(map(_without_numbers, whole.splitlines()))
    new = Counter(_NUMBER.findall(text)) - Counter(_NUMBER.findall(whole))
    for line in set(text.splitlines()) - set(whole.splitlines()):
        for number in new.keys() & _NUMBER.findall(line):
            if _without_numbers(line) in shapes or float(number) == 0:
                raise CheckFailed(
                    f"With {label} missing, it prints the number {number}. {_USE_FMT}"
                )


def _without_numbers(line: str) -> str:
    """Return a line with # in place of each number."""
    return re.sub(r"[-+]?\d[\d.,]*", "#", line)


def _removable_facts(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield every fact that can be missing: each value of a dict, and each number in a list."""
    if not isinstance(value, dict | list):
        return
    children = value.items() if isinstance(value, dict) else enumerate(value)
    for key, child in children:
        if isinstance(value, dict) or _is_number(child):
            yield (*path, key), child
        yield from _removable_facts(child, (*path, key))


def _is_number(value: object) -> bool:
    """Tell whether it is a number, or a number as text, as a Decimal is in JSON."""
    return type(value) in (int, float) or (
        isinstance(value, str) and bool(_NUMBER.fullmatch(value))
    )


def _replaced(sample: Any, paths: list[KeyPath], value: object) -> Any:
    """Return a copy of a sample with `value` at each of the paths."""
    copy = json.loads(json.dumps(sample))
    for *parents, last in paths:
        holder = copy
        for key in parents:
            holder = holder[key]
        holder[last] = value
    return copy

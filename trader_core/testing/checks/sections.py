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
from trader_core.prompt.sections import OF_A_BOOK, gather_block
from trader_core.prompt.template import Slot, render_block
from trader_core.testing.builders import flat_bars, random_walk
from trader_core.testing.checks.contracts import Probe
from trader_core.testing.checks.fingerprints import wording_matches
from trader_core.testing.checks.results import Check, Failed, NotTested, explain, require
from trader_core.testing.markets import context_for_checks

Path = tuple[str | int, ...]

_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_LEAK = re.compile(r"\b(?:nan|NaN|None|null|inf)\b")
_CLOCKS = {"now", "utcnow", "today", "time_ns", "monotonic", "perf_counter", "localtime", "gmtime"}
_USE_FMT = "Print each fact with `fmt`, which shows n/a, and give none a default."


def section_checks(section: Section, probe: Probe) -> Iterator[Check]:
    facts: list[Facts] = []
    yield "facts survive JSON", lambda: facts.append(_gathered(section, probe))
    yield "gather, samples and render use the same keys", partial(_same_keys, section, facts)
    yield "render is pure", partial(_pure, section)
    yield "absent facts show as absent", partial(_absent, section)
    yield "wording matches its version", partial(wording_matches, "section", section)
    if (other := section.for_portfolio) and not isinstance(section, other):
        checks = section_checks(other(section.config), probe)
        yield from ((f"for a portfolio: {name}", work) for name, work in checks)


def _samples(section: Section) -> list[Any]:
    try:
        return [json.loads(dump(sample)) for sample in section.samples]
    except Exception as error:
        raise Failed(
            f"A sample is not JSON-safe: {error}. Use numbers, text, dates, lists and dicts."
        ) from None


def _render(section: Section, facts: object) -> str:
    return render_block(section, load(dump(facts)))


def _gathered(section: Section, probe: Probe) -> Facts:
    """Return its first facts: on made-up data or, if it has none for that, on the user's own."""
    contexts = {
        "a full history": context_for_checks(random_walk(400), full=True),
        "one bar and no other data": context_for_checks(random_walk(1)),
        "unchanging prices": context_for_checks(flat_bars()),
    }
    found = [_gather(section, label, context) for label, context in contexts.items()]
    for facts in (facts for facts in found if facts is not None):
        return facts
    for context in probe.contexts():
        if (own := _gather(section, context.symbol, context)) is not None:
            return own
    raise NotTested("`gather` has found nothing, in made-up data or in any that was at hand")


def _gather(section: Section, label: str, context: Context) -> Facts | None:
    given = context if section.scope in OF_A_BOOK else replace(context, book=None, books={})
    try:
        with np.errstate(all="ignore"):
            block = gather_block(Slot(section), given)
    except NoCoverage:
        return None
    except Exception as error:
        raise Failed(f"With {label}: {explain(error)}") from None
    if leak := _LEAK.search(block.text):
        raise Failed(f"With {label}, it prints {leak[0]!r}. {_USE_FMT}")
    facts: Facts = load(dump(block.facts))
    return facts


def _same_keys(section: Section, found: list[Facts]) -> None:
    def keys_read(facts: Facts) -> set[str]:
        read = set()

        class Watched(dict[str, Any]):
            def __getitem__(self, key: str) -> Any:
                read.add(key)
                return self.get(key)

        section.render(Watched(load(dump(facts))))
        return read

    samples = _samples(section)
    sampled, read = set().union(*samples), set().union(*map(keys_read, samples))
    for key in sorted(read - sampled):
        raise Failed(f"`render` reads {key!r}, which no sample has. Mend the spelling, or add it.")
    if not found:
        raise NotTested("there are no gathered facts")
    [gathered] = found
    if (lacking := keys_read(gathered) - gathered.keys()) and (
        unused := gathered.keys() - sampled - read
    ):
        raise Failed(
            f"`render` reads {min(lacking)!r}, but `gather` returns {min(unused)!r}. Use one name."
        )


def _pure(section: Section) -> None:
    advice = "Do that in `gather`, and pass the result as a fact; `context.as_of` is the time."
    calls = []

    def watch(frame: FrameType, event: str, function: Any) -> None:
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
            raise Failed(f"`render` calls {calls[0]}(), so its prompts cannot be rebuilt. {advice}")
        require(
            first == second, f"`render` words the same facts in two ways. Keep no state. {advice}"
        )


def _absent(section: Section) -> None:
    for sample in _samples(section):
        numeric = [path for path, value in _parts(sample) if _is_number(value)]
        for path, value in _parts(sample):
            # A default of 0 would hide behind a sample whose value is 0.
            present = _with(sample, [path], 7) if value == 0 and path in numeric else sample
            name = ".".join(map(str, path))
            _check_absence(section, repr(name), present, [path], path in numeric)
        _check_absence(section, "every number", sample, numeric, True)
        _check_absence(section, "every fact", sample, [(key,) for key in sample], False)


def _check_absence(
    section: Section, label: str, sample: Any, paths: list[Path], numeric: bool
) -> None:
    whole = _render(section, sample)
    try:
        text = _render(section, _with(sample, paths, None))
    except Exception as error:
        raise Failed(f"With {label} missing, `render` raises {error!r}. {_USE_FMT}") from None
    for leak in Counter(_LEAK.findall(text)) - Counter(_LEAK.findall(whole)):
        raise Failed(f"With {label} missing, it prints {leak!r}. {_USE_FMT}")
    if not numeric:
        return
    # A new sentence may have numbers of its own. An old one with another number has invented it.
    shapes = set(map(_shape, whole.splitlines()))
    new = Counter(_NUMBER.findall(text)) - Counter(_NUMBER.findall(whole))
    for line in set(text.splitlines()) - set(whole.splitlines()):
        for number in new.keys() & _NUMBER.findall(line):
            if _shape(line) in shapes or float(number) == 0:
                raise Failed(f"With {label} missing, it prints the number {number}. {_USE_FMT}")


def _shape(line: str) -> str:
    return re.sub(r"[-+]?\d[\d.,]*", "#", line)


def _parts(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield every fact that can be missing: each value of a dict, and each number in a list."""
    children = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, list)
        else ()
    )
    for key, child in children:
        if isinstance(value, dict) or _is_number(child):
            yield (*path, key), child
        yield from _parts(child, (*path, key))


def _is_number(value: object) -> bool:
    return type(value) in (int, float) or (
        isinstance(value, str) and bool(_NUMBER.fullmatch(value))
    )


def _with(sample: Any, paths: list[Path], value: object) -> Any:
    copy = json.loads(json.dumps(sample))
    for *parents, last in paths:
        holder = copy
        for key in parents:
            holder = holder[key]
        holder[last] = value
    return copy

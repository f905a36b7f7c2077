"""Rebuilds stored prompts, and checks them against their hashes."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from trader_core.api.errors import InputError
from trader_core.api.secrets import describe
from trader_core.api.strategy import ModelStrategy
from trader_core.common.alarm import keeping_the_alarm, within_each_call
from trader_core.common.json_text import digest
from trader_core.common.progress import Progress
from trader_core.config.code import code_fingerprint
from trader_core.config.registry import Registry
from trader_core.engine.processes import Job, Workers, cores
from trader_core.journal.calls import Call
from trader_core.journal.database import Damaged
from trader_core.journal.file import has_old_format, reading
from trader_core.journal.journal import Journal
from trader_core.journal.runs import Run
from trader_core.prompt.blind_twin import BlindForecast
from trader_core.prompt.reply import subjects_of
from trader_core.prompt.template import (
    ALL_SYMBOLS,
    Layout,
    Messages,
    Prompt,
    Slot,
    Template,
    blocks_in,
    frame,
    frame_stamps,
    records_of,
    render_block,
    shown_kind,
    stamps_in,
)
from trader_core.replay.verify_agents import ask_again, reworded_section

Standing = Literal["rebuilt", "stored_only", "mismatched"]
UNREADABLE = (Damaged, TypeError, AttributeError, KeyError, ValueError)
"""What reading a stored prompt can raise, if the journal was altered."""
_RENDER_SECONDS = 30
_CALLS_WORTH_WORKERS = 8000
_CALLS_AT_ONCE = 200


class Verification(NamedTuple):
    """Whether one stored prompt could be built again, and why it does not match if it does not."""

    standing: Standing
    mismatch: str | None = None
    in_part: bool = False
    """It was rebuilt with the stored text of a block whose plugin has a new version."""


class _Installed(NamedTuple):
    """A recorded template's plugins that still have the same version, and whether any is gone."""

    plugins: list[Any]
    """For the strategy and then each section, the plugin if it still has that stamp, or None."""
    any_gone: bool


def template_today(
    registry: Registry, record: Mapping[str, Any], strategy: ModelStrategy | None = None
) -> Template:
    """Return a recorded template's plugins and settings, in the versions installed now.

    A `strategy` that is given replaces the recorded one, if their prompts have the same layout.
    """
    first, *sections = _parts(record)
    slots = [
        Slot(_build_plugin(_plugin_class(registry, record, part), part), part["feeds"])
        for part in sections
    ]
    if strategy and Layout.of_strategy(strategy) is Layout.of_record(record):
        return Template(strategy, slots)
    return Template(_build_plugin(_plugin_class(registry, record, first), first), slots)


def _parts(record: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return the stamp and settings of a recorded template's strategy, and then its sections'."""
    return [record["strategy"], *record["sections"]]


def _plugin_class(
    registry: Registry, record: Mapping[str, Any], part: Mapping[str, Any]
) -> type[Any]:
    """Return the installed plugin class that has the name of a template's part."""
    name = part["stamp"].rpartition("@")[0]
    if part is record["strategy"]:
        return BlindForecast if name == BlindForecast.name else registry.find("strategy", name)
    of_a_portfolio = Layout.of_record(record) is Layout.PORTFOLIO
    return shown_kind(registry.find("section", name), of_a_portfolio=of_a_portfolio)


def _build_plugin(plugin: type[Any], part: Mapping[str, Any]) -> Any:
    """Build a plugin with the settings that a template has recorded for it."""
    unrecorded = {"model": "", "sections": ()} if issubclass(plugin, ModelStrategy) else {}
    try:
        return plugin(plugin.Config.model_validate({**part["settings"], **unrecorded}))
    except (Exception, SystemExit) as error:
        cause = describe(error)
        raise InputError(f"{plugin.stamp()} refuses its recorded settings: {cause}") from None


class Verifier:
    """Checks stored calls against their hashes, with the plugins that are installed now."""

    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._journal, self._registry = journal, registry
        self._templates: dict[str, _Installed] = {}
        self._template_ids: dict[int, str] = {}
        """The hash of each stored template, by its row."""

    def check_whole(self, call: Call) -> tuple[Verification, int]:
        """Check a call, and return the result with 1, or with the number of an agent's calls.

        An agent is run again on its recorded replies. It counts as rebuilt if it asks the same.
        """
        verification = self.check(call)
        if not call.is_conversation:
            return verification, 1
        calls = self._journal.calls.within(call.id)
        if verification.standing == "rebuilt":
            verification = self._run_again(call, calls) or verification
        return verification, max(len(calls), 1)

    def _run_again(self, whole: Call, calls: Sequence[Call]) -> Verification | None:
        """Run a conversation's agent again. Return None if it asks the same, and else the result.

        Other calls are a mismatch only if its code was edited. Otherwise it may read the clock.
        """
        journal = self._journal
        if strategy := self._templates[whole.template_id].plugins[0]:
            conversation = whole, journal.calls.prompt(whole)
            asks = ask_again(journal, self._registry, strategy, conversation, calls)
            if asks == "the same":
                return None
            then = [row for row in journal.books.code(whole.book) if row.day <= whole.day]
            is_edited = then and then[-1].fingerprint not in ("", code_fingerprint(type(strategy)))
            if asks == "otherwise" and is_edited:
                return Verification(
                    "mismatched", "the same version of its agent now asks differently"
                )
        return Verification("stored_only")

    def _alteration_within(self, conversation: Call) -> str | None:
        """Return which part of an agent's calls or tool results does not match; None if all do."""
        calls = self._journal.calls
        for number, call in enumerate(calls.within(conversation.id), start=1):
            if cause := self._alteration(call, calls.prompt(call)):
                return f"in its call {number}, {cause}"
        return reworded_section(self._journal, self._registry, conversation)

    def check(self, call: Call) -> Verification:
        """Check that a call's stored text is unaltered, and that its facts still render to it."""
        try:
            prompt = self._journal.calls.prompt(call)
            mismatch = self._alteration(call, prompt)
            if call.is_conversation:
                mismatch = mismatch or self._alteration_within(call)
        except UNREADABLE:
            mismatch = "its stored text or inputs were altered"
        if mismatch:
            return Verification("mismatched", mismatch)
        if call.template_id not in self._templates:
            self._templates[call.template_id] = self._installed(prompt.template)
        plugins, any_gone = self._templates[call.template_id]
        if prompt.template["frame"] not in frame_stamps().values() or not any(plugins):
            return Verification("stored_only")
        try:
            rebuilt = within_each_call(_RENDER_SECONDS, _rebuild, prompt, plugins)
        except (Exception, SystemExit) as error:
            return Verification("mismatched", f"its inputs no longer render: {describe(error)}")
        if rebuilt.prompt_hash != call.prompt_hash:
            return Verification(
                "mismatched", "the same plugin versions now word its inputs differently"
            )
        return (
            Verification("stored_only")
            if any_gone
            else Verification("rebuilt", None, not all(plugins))
        )

    def _alteration(self, call: Call, prompt: Prompt) -> str | None:
        """Return which part of a stored call does not match its hash or its row; None if all do."""
        if prompt.messages.prompt_hash != call.prompt_hash:
            return "its stored text does not give its hash"
        if not call.outcome.intact:
            return "its stored reply was altered"
        if call.template not in self._template_ids:
            self._template_ids[call.template] = digest(prompt.template)
        if self._template_ids[call.template] != call.template_id:
            return "its stored template does not give its template_id"
        if (" ".join(subjects_of(prompt)), prompt.inputs["last_bar"]) != (call.subjects, call.day):
            return "its stored prompt is of another symbol or day"
        return None

    def _installed(self, record: Mapping[str, Any]) -> _Installed:
        """Build those of a recorded template's plugins that are installed in the same version."""
        plugins, any_gone = [], False
        for part in _parts(record):
            try:
                kind = _plugin_class(self._registry, record, part)
                plugins.append(_build_plugin(kind, part) if kind.stamp() == part["stamp"] else None)
            except InputError:
                plugins.append(None)
                any_gone = True
        return _Installed(plugins, any_gone)


def _rebuild(prompt: Prompt, plugins: list[Any]) -> Messages:
    """Build a stored prompt's messages again from its facts, with the `plugins` that are given.

    Those are the strategy and then each section. Where one is None, its stored text is used.
    """
    (strategy, *sections), record = plugins, prompt.template
    stamps = stamps_in(record)
    names = [stamp.rpartition("@")[0] for stamp in stamps[2:]]
    by_name = {section.name: section for section in sections if section}
    stored = iter(() if all(sections) else blocks_in(prompt.messages.user))

    def text_of(symbol: str, name: str) -> str:
        as_stored = next(stored, "")
        facts = records_of(prompt.inputs, symbol)[name]["facts"]
        return render_block(by_name[name], facts) if name in by_name else as_stored

    system = strategy.instructions() if strategy else prompt.messages.system
    return Messages(system, frame(prompt.inputs, stamps, names, text_of))


def verify_journal(journal: Journal, registry: Registry, progress: Progress) -> dict[str, Any]:
    """Check every model call that a book has made against its hashes, and return the counts.

    They are `rebuilt`, `stored_only` (intact, but its plugins or layout are gone or changed),
    `mismatched` and, if any, `rebuilt_in_part`. `mismatches` lists each with its cause.
    """
    counts, mismatches = dict.fromkeys(get_args(Standing), 0), {}
    calls, in_part = journal.calls.of_books(), 0
    workers = Workers(registry.reloader(), _workers_for(journal, len(calls)), _check_in_a_worker)
    with workers, progress("Verifying", len(calls)) as tick:
        here = partial(_check_some, journal, registry)
        checked = here(calls)
        if count := len(workers):
            workers.share((journal.path, _ending_of(journal)))
            checked = workers.run([Job("prompts", calls[n::count]) for n in range(count)], here)
        for call, verification, weight in chain.from_iterable(checked):
            counts[verification.standing] += 1 if verification.mismatch else weight
            in_part += verification.in_part
            if verification.mismatch:
                mismatches[call] = verification.mismatch
            tick()
    listed = list(_mismatch_records(journal, mismatches))
    return {**counts, "mismatches": listed, **({"rebuilt_in_part": in_part} if in_part else {})}


def _workers_for(journal: Journal, calls: int) -> int:
    """Return how many workers should check these calls. Each would migrate an old format anew."""
    if calls < _CALLS_WORTH_WORKERS or cores() < 2 or has_old_format(journal.path):
        return 0
    return min(cores(), 2 + calls // _CALLS_WORTH_WORKERS)


_Checked = list[tuple[int, Verification, int]]
"""For some calls, each one's id and what `Verifier.check_whole` has returned."""


def _check_some(journal: Journal, registry: Registry, calls: Sequence[int]) -> Iterator[_Checked]:
    """Check the calls with these ids, and yield the results in portions."""
    verifier = Verifier(journal, registry)
    with keeping_the_alarm():
        for start in range(0, len(calls), _CALLS_AT_ONCE):
            wanted = calls[start : start + _CALLS_AT_ONCE]
            if len(some := list(journal.calls.among(wanted))) < len(wanted):
                raise _replaced(journal)
            yield [(call.id, *verifier.check_whole(call)) for call in some]


def _check_in_a_worker(
    registry: Registry, opened: tuple[Path, Run | None], calls: Sequence[int]
) -> Iterator[_Checked]:
    """Check these calls in the journal that the parent has `opened`, unless it was replaced."""
    path, ending = opened
    with reading(path) as journal:
        if _ending_of(journal) != ending:
            raise _replaced(journal)
        yield from _check_some(journal, registry, calls)


def _ending_of(journal: Journal) -> Run | None:
    """Return how and when a backtest ended, which tells it from a repeat. None for real runs."""
    return journal.runs.last() if journal.header.kind == "backtest" else None


def _replaced(journal: Journal) -> InputError:
    return InputError(f"{journal.path} was replaced meanwhile. Verify it again.")


def _mismatch_records(journal: Journal, causes: Mapping[int, str]) -> Iterator[dict[str, Any]]:
    """Yield a record of each call in `causes`, with the id and the place of its decision."""
    decisions = journal.decisions.by_call() if causes else {}
    for call in journal.calls.among(list(causes)):
        symbols = call.subjects.split()
        symbol = symbols[0] if len(symbols) == 1 else ALL_SYMBOLS
        place = {"book": call.book, "date": call.day, "symbol": symbol}
        yield {"id": decisions.get(call.id), **place, "cause": causes[call.id]}

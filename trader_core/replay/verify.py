"""Rebuilds stored prompts, and checks them against their hashes."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, get_args

from trader_core.api.errors import InputError
from trader_core.api.secrets import describe
from trader_core.api.strategy import ModelStrategy
from trader_core.common.deadlines import within
from trader_core.common.json_text import digest
from trader_core.common.progress import Progress
from trader_core.config.registry import Registry
from trader_core.journal.calls import Call
from trader_core.journal.database import Damaged
from trader_core.journal.journal import Journal
from trader_core.prompt.template import (
    FRAME_STAMP,
    Messages,
    Prompt,
    Slot,
    Template,
    blocks_in,
    frame,
    render_block,
)

Standing = Literal["rebuilt", "stored_only", "mismatched"]
_RENDER_SECONDS = 30


class Finding(NamedTuple):
    standing: Standing
    mismatch: str | None = None
    in_part: bool = False
    """It was rebuilt with the stored text of a block whose plugin has a new version."""


class _Installed(NamedTuple):
    """What is installed of one recorded template."""

    plugins: list[Any]
    """For the strategy and then each section, the plugin if it still has that stamp, or None."""
    any_gone: bool


def template_today(
    registry: Registry, record: Mapping[str, Any], strategy: ModelStrategy | None = None
) -> Template:
    """Return a recorded template's plugins and settings, in the versions installed now."""
    slots = [Slot(_build(registry, "section", part), part["feeds"]) for part in record["sections"]]
    return Template(strategy or _build(registry, "strategy", record["strategy"]), slots)


def _build(registry: Registry, kind: str, part: Mapping[str, Any]) -> Any:
    plugin = registry.find(kind, part["stamp"].rpartition("@")[0])
    unrecorded = {"model": "", "sections": ()} if kind == "strategy" else {}
    try:
        return plugin(plugin.Config.model_validate({**part["settings"], **unrecorded}))
    except Exception as error:
        cause = describe(error)
        raise InputError(f"{plugin.stamp()} refuses its recorded settings: {cause}") from None


class Verifier:
    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._journal, self._registry = journal, registry
        self._templates: dict[str, _Installed] = {}

    def check(self, call: Call) -> Finding:
        try:
            prompt = self._journal.calls.prompt(call)
            mismatch = _altered(call, prompt)
        except (Damaged, TypeError, AttributeError):
            mismatch = "its stored text or inputs were altered"
        if mismatch:
            return Finding("mismatched", mismatch)
        if call.template_id not in self._templates:
            self._templates[call.template_id] = self._installed(prompt.template)
        plugins, any_gone = self._templates[call.template_id]
        if prompt.template["frame"] != FRAME_STAMP or not any(plugins):
            return Finding("stored_only")
        try:
            rebuilt = within(_RENDER_SECONDS, lambda: _rebuild(prompt, plugins))
        except Exception as error:
            return Finding("mismatched", f"its inputs no longer render: {describe(error)}")
        if rebuilt.prompt_hash != call.prompt_hash:
            return Finding("mismatched", "the same plugin versions now word its inputs differently")
        return Finding("stored_only") if any_gone else Finding("rebuilt", None, not all(plugins))

    def _installed(self, record: Mapping[str, Any]) -> _Installed:
        parts = [("strategy", record["strategy"]), *(("section", s) for s in record["sections"])]
        plugins, any_gone = [], False
        for kind, part in parts:
            try:
                same = (
                    self._registry.find(kind, part["stamp"].rpartition("@")[0]).stamp()
                    == part["stamp"]
                )
                plugins.append(_build(self._registry, kind, part) if same else None)
            except InputError:
                plugins.append(None)
                any_gone = True
        return _Installed(plugins, any_gone)


def _altered(call: Call, prompt: Prompt) -> str | None:
    if prompt.messages.prompt_hash != call.prompt_hash:
        return "its stored text does not give its hash"
    if not call.outcome.intact:
        return "its stored reply was altered"
    if digest(prompt.template) != call.template_id:
        return "its stored template does not give its template_id"
    if (prompt.inputs["symbol"], prompt.inputs["last_bar"]) != (call.symbol, call.day):
        return "its stored prompt is of another symbol or day"
    return None


def _rebuild(prompt: Prompt, plugins: list[Any]) -> Messages:
    """Render each block whose stamp is installed, and take the others from the stored text."""
    (strategy, *sections), record = plugins, prompt.template
    stored, blocks = {} if all(sections) else blocks_in(prompt.messages.user), {}
    for section, part in zip(sections, record["sections"], strict=True):
        name = part["stamp"].rpartition("@")[0]
        facts = prompt.inputs["sections"][name]["facts"]
        blocks[name] = render_block(section, facts) if section else stored[name]
    stamps = [FRAME_STAMP, *(part["stamp"] for part in [record["strategy"], *record["sections"]])]
    system = strategy.instructions() if strategy else prompt.messages.system
    return Messages(system, frame(prompt.inputs, stamps, blocks))


def verify_journal(journal: Journal, registry: Registry, progress: Progress) -> dict[str, Any]:
    counts, mismatches = dict.fromkeys(get_args(Standing), 0), []
    verifier, decisions, in_part = Verifier(journal, registry), journal.decisions.by_call(), 0
    total, calls = journal.calls.of_books()
    with progress("Verifying", total) as tick:
        for call in calls:
            finding = verifier.check(call)
            counts[finding.standing] += 1
            in_part += finding.in_part
            if finding.mismatch:
                place = {"book": call.book, "date": call.day, "symbol": call.symbol}
                mismatches.append(
                    {"id": decisions.get(call.id), **place, "cause": finding.mismatch}
                )
            tick()
    return {**counts, "mismatches": mismatches, **({"rebuilt_in_part": in_part} if in_part else {})}

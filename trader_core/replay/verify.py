"""Rebuilding stored prompts and checking them against their hashes."""

from collections.abc import Mapping
from sqlite3 import Row
from typing import Any, Literal, get_args

from trader_core.api.errors import InputError
from trader_core.api.secrets import describe
from trader_core.api.strategy import ModelStrategy
from trader_core.common.deadlines import within
from trader_core.common.json_text import digest
from trader_core.common.progress import Progress
from trader_core.config.registry import Registry
from trader_core.journal.calls import prompt_of, reply_is_intact
from trader_core.journal.store import Altered, Journal
from trader_core.prompt.template import Slot, Template, build_messages

Standing = Literal["rebuilt", "stored_only", "mismatched"]
_RENDER_SECONDS = 30


def template_today(
    registry: Registry, record: Mapping[str, Any], strategy: ModelStrategy | None = None
) -> Template:
    """A recorded template's contributors and settings, in the versions that are installed now."""

    def build(kind: str, part: Mapping[str, Any], **more: object) -> Any:
        plugin = registry.find(kind, part["stamp"].rpartition("@")[0])
        try:
            return plugin(plugin.Config.model_validate({**part["settings"], **more}))
        except Exception as error:
            raise InputError(
                f"{plugin.stamp()} refuses its recorded settings: {describe(error)}"
            ) from None

    slots = [Slot(build("section", part), part["feeds"]) for part in record["sections"]]
    return Template(strategy or build("strategy", record["strategy"], model="", sections=()), slots)


class Verifier:
    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._journal, self._registry = journal, registry
        self._templates: dict[str, Template | None] = {}

    def check(self, call: Row) -> tuple[Standing, str | None]:
        """How a stored prompt stands and, if mismatched, why."""
        try:
            prompt = prompt_of(self._journal, call)
            intact = prompt.messages.prompt_hash == call["prompt_hash"]
        except (Altered, TypeError, AttributeError):
            return "mismatched", "its stored text or inputs were altered"
        if not intact:
            return "mismatched", "its stored text does not give its hash"
        if not reply_is_intact(call):
            return "mismatched", "its stored reply was altered"
        if digest(prompt.template) != call["template_id"]:
            return "mismatched", "its stored template does not give its template_id"
        if (prompt.inputs["symbol"], prompt.inputs["last_bar"]) != (call["symbol"], call["day"]):
            return "mismatched", "its stored prompt is of another symbol or day"
        if (template := self._installed(call["template_id"], prompt.template)) is None:
            return "stored_only", None
        try:
            rebuilt = within(_RENDER_SECONDS, lambda: build_messages(template, prompt.inputs))
        except Exception as error:
            return "mismatched", f"its inputs no longer render: {describe(error)}"
        if rebuilt.prompt_hash != call["prompt_hash"]:
            return "mismatched", "the same plugin versions now word its inputs differently"
        return "rebuilt", None

    def _installed(self, template_id: str, record: Mapping[str, Any]) -> Template | None:
        """None if a plugin is gone, or has another version."""
        if template_id not in self._templates:
            parts = [record["strategy"], *record["sections"]]
            try:
                template = template_today(self._registry, record)
                same = template.stamps() == [record["frame"], *(part["stamp"] for part in parts)]
                self._templates[template_id] = template if same else None
            except InputError:
                self._templates[template_id] = None
        return self._templates[template_id]


def verify_journal(journal: Journal, registry: Registry, progress: Progress) -> dict[str, Any]:
    counts, mismatches = dict.fromkeys(get_args(Standing), 0), []
    verifier, of_decisions = Verifier(journal, registry), "FROM calls WHERE purpose != 'replay'"
    decisions = dict(
        map(tuple, journal.rows("SELECT call, id FROM decisions WHERE call IS NOT NULL"))
    )
    with progress("Verifying", journal.value(f"SELECT count(*) {of_decisions}")) as tick:
        for call in journal.db.execute(f"SELECT * {of_decisions} ORDER BY id"):
            standing, cause = verifier.check(call)
            counts[standing] += 1
            if cause:
                place = {"book": call["book"], "date": call["day"], "symbol": call["symbol"]}
                mismatches.append({"id": decisions.get(call["id"]), **place, "cause": cause})
            tick()
    return {**counts, "mismatches": mismatches}

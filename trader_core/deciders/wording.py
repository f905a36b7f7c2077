"""Notices a prompt whose wording has changed without a new version."""

from contextlib import suppress
from functools import partial

from trader_core.api.decision import Decision
from trader_core.api.section import Section
from trader_core.api.strategy import ModelStrategy
from trader_core.common.deadlines import within
from trader_core.journal.journal import Journal
from trader_core.prompt.fingerprints import fingerprint, frame_fingerprint
from trader_core.prompt.template import Template

_FINGERPRINT_SECONDS = 10


class WordingCheck:
    """Notices a prompt's frame, strategy or section whose text changed without a new version.

    It compares a hash of each one's text with the hash that the journal has for its stamp.
    """

    def __init__(self, template: Template, journal: Journal) -> None:
        self._template = template
        self._journal = journal
        self._known = journal.calls.wordings()
        self._current: dict[str, str] | None = None
        self._is_recorded = False

    def fault(self) -> Decision | None:
        """Return a faulted HOLD if a part's wording has changed. Any thread may call this."""
        for part, current in self._fingerprints().items():
            if self._known.get(part, current) != current:
                remedy = "Raise its version, or restore the wording."
                reason = f"The wording of {part} has changed. {remedy}"
                return Decision.faulted("wording_changed", reason)
        return None

    def record(self) -> None:
        """Store the hash of each part's wording, unless the journal has one for its stamp."""
        if not self._is_recorded:
            self._journal.calls.add_wordings(self._fingerprints())
            self._journal.commit()  # Gathering is slow, and `halt` must be able to write.
            self._is_recorded = True

    def _fingerprints(self) -> dict[str, str]:
        """Return the hash of each part's wording, by its kind and stamp."""
        if self._current is None:
            stamp, wording = frame_fingerprint(self._template.frame_stamp)
            found = {f"frame {stamp}": wording}
            parts: list[tuple[str, Section | ModelStrategy]] = [
                ("strategy", self._template.strategy),
                *(("section", slot.section) for slot in self._template.slots),
            ]
            for kind, part in parts:
                with suppress(Exception):  # One that cannot render fails where it is used.
                    stamp, wording = within(_FINGERPRINT_SECONDS, partial(fingerprint, part))
                    found[f"{kind} {stamp}"] = wording
            self._current = found
        return self._current

"""Fingerprints of wording, which catch a change that was made without a new version."""

from collections.abc import Sequence

from pydantic import ValidationError

from trader_core.api.section import Facts, Section
from trader_core.api.strategy import ModelStrategy
from trader_core.common.json_text import digest, dump, load
from trader_core.prompt.template import (
    BOOK_KEYS,
    FORECAST_FRAME_STAMP,
    FRAME_STAMP,
    NOT_AVAILABLE,
    PORTFOLIO_FRAME_STAMP,
    escape_tags,
    frame,
    render_block,
)

_FRAME_FINGERPRINTS_WITH_ADDED = {
    FRAME_STAMP: "9f43958da8537743",
    PORTFOLIO_FRAME_STAMP: "55c52a237a9f8f38",
}
"""For each frame, what `Section.fingerprint_with_added` is for a section."""


def frame_fingerprint(stamp: str = FRAME_STAMP) -> tuple[str, str]:
    """Return `stamp`, and a hash of the header and tags that a prompt puts around its sections."""
    texts = {"f": "G", "h": NOT_AVAILABLE}

    def framed(symbols: Sequence[str]) -> str:
        inputs = {"symbol": "A", "today": "B", "last_bar": "C", "sections": texts}
        if stamp != FRAME_STAMP:
            inputs["symbols"] = dict.fromkeys(symbols, texts)
        if stamp == FORECAST_FRAME_STAMP:
            inputs["order"] = symbols[::-1]
        return frame(inputs, ["D", "E"], texts, lambda _, name: texts[name])

    usual = framed(["I"])
    with_added = digest([usual, framed(["I", "J"]), escape_tags("<k> </k> < 1")])
    is_as_stated = with_added == _FRAME_FINGERPRINTS_WITH_ADDED.get(stamp)
    return stamp, digest(usual) if is_as_stated else with_added


def fingerprint(contributor: Section | ModelStrategy) -> tuple[str, str]:
    """Return a key, and a hash of the text that a section or a model's strategy writes.

    The key is `name@version`, and the text is that under default settings. Where some setting has
    no default, the settings in use are taken, and become part of the key.
    """
    kind = type(contributor)
    key = contributor.stamp()
    needed = {"model": "", "sections": ()} if isinstance(contributor, ModelStrategy) else {}
    try:
        contributor = kind(kind.Config.model_validate(needed))
    except ValidationError:
        key += "+" + digest(contributor.config.model_dump(mode="json", exclude=BOOK_KEYS))
    if isinstance(contributor, ModelStrategy):
        return key, digest(contributor.instructions())
    return key, _section_fingerprint(contributor)


def _section_fingerprint(section: Section) -> str:
    """Hash what a section renders from its `samples`, `added_samples` and `added_settings`.

    While that hash is the section's `fingerprint_with_added`, return the hash without the added
    samples, which is the one that journals and `fingerprints.json` hold for its version.
    """
    declared = vars(type(section))  # Not inherited: a subclass has recorded its own fingerprint.
    added_samples = declared.get("added_samples", ())
    usual = _render_all(section, section.samples)
    added = _render_all(section, added_samples)
    for settings in declared.get("added_settings", ()):
        variant = type(section)(section.config.model_copy(update=settings))
        added += _render_all(variant, [*variant.samples, *added_samples])
    with_added = digest(usual + added)
    return digest(usual) if with_added == declared.get("fingerprint_with_added") else with_added


def _render_all(section: Section, samples: Sequence[Facts]) -> list[str]:
    """Return the section's text for each sample, which goes through JSON first as real facts do."""
    return [render_block(section, load(dump(sample))) for sample in samples]

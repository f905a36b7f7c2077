"""Fingerprints of wording, which catch a change that was made without a new version."""

from pydantic import ValidationError

from trader_core.api.section import Section
from trader_core.api.strategy import ModelStrategy
from trader_core.common import json_text as facts
from trader_core.prompt.template import (
    BOOK_KEYS,
    FRAME_STAMP,
    NOT_AVAILABLE,
    frame,
    render_block,
)


def frame_fingerprint(stamp: str = FRAME_STAMP) -> tuple[str, str]:
    texts = {"f": "G", "h": NOT_AVAILABLE}
    inputs = {"symbol": "A", "today": "B", "last_bar": "C", "sections": texts}
    if stamp != FRAME_STAMP:
        inputs["symbols"] = {"I": texts}
    return stamp, facts.digest(frame(inputs, ["D", "E"], texts, lambda _, name: texts[name]))


def fingerprint(contributor: Section | ModelStrategy) -> tuple[str, str]:
    """Return a key, which is `name@version`, and a hash of the wording under default settings.

    Where some setting has no default, the settings in use become part of the key.
    """
    kind, key = type(contributor), contributor.stamp()
    needed = {"model": "", "sections": ()} if isinstance(contributor, ModelStrategy) else {}
    try:
        contributor = kind(kind.Config.model_validate(needed))
    except ValidationError:
        key += "+" + facts.digest(contributor.config.model_dump(mode="json", exclude=BOOK_KEYS))
    if isinstance(contributor, ModelStrategy):
        return key, facts.digest(contributor.instructions())
    samples = [facts.load(facts.dump(sample)) for sample in contributor.samples]
    return key, facts.digest([render_block(contributor, sample) for sample in samples])

"""The committed record of each version's wording. An entry is added, and never changed."""

import json
import sys
from pathlib import Path

from trader_core.api.files import read_text
from trader_core.api.section import Section
from trader_core.api.strategy import ModelStrategy
from trader_core.prompt.fingerprints import fingerprint
from trader_core.testing.checks.results import require

FILE_NAME = "fingerprints.json"


def wording_matches(kind: str, contributor: Section | ModelStrategy) -> str | None:
    """Fail if a plugin's wording is not that recorded for its version. Record a new version's.

    Returns a remark if there was no record to compare with.
    """
    module = sys.modules.get(type(contributor).__module__)
    if not module or not module.__file__:
        return "not recorded, as it is not defined in a file"
    path = Path(module.__file__).with_name(FILE_NAME)
    recorded = json.loads(read_text(path, 2**20)) if path.is_file() else {}
    stamp, current = fingerprint(contributor)
    key = f"{kind} {stamp}"
    if key in recorded:
        require(
            recorded[key] == current,
            f"Its wording has changed, but it is still {stamp}. "
            "Raise `version`, or restore the wording.",
        )
        return None
    if {"site-packages", "dist-packages"} & set(path.parts):
        return f"its package ships no {FILE_NAME} entry for this version"
    text = json.dumps({**recorded, key: current}, indent=2, sort_keys=True)
    path.write_text(text + "\n", encoding="utf-8")
    return f"recorded in {path}; keep that file with the code"

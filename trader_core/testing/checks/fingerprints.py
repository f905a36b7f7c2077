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
    """Fail if the prompt text that a plugin writes has changed while its version has not.

    Its fingerprint is compared with the one in `fingerprints.json` beside its module, where `kind`,
    such as "section", is part of the key. If there is none, it is recorded where that is possible,
    and a remark is returned.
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

"""Finds the other configs on this machine that trade an account, and whether they share it.

An account shows only the tags of their orders, so each run notes its config in the user's cache.
"""

import os
import tomllib
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from trader_core.api.errors import InputError
from trader_core.api.files import read_text
from trader_core.common.files import replacing
from trader_core.common.json_text import digest

_MAX_CONFIG_BYTES = 2**20


def note_config(account: str, place: str, config: Path) -> None:
    """Record which config sends the orders whose tags begin with `place`."""
    with suppress(OSError, RuntimeError):
        note = _note_path(account, place)
        note.parent.mkdir(parents=True, exist_ok=True)
        with replacing(note) as draft:
            draft.write_bytes(os.fsencode(config))


def unsharing_config(account: str, place: str) -> Path | None:
    """Return the config behind those orders, if it can be read and lacks `shared = true`."""
    try:
        config = Path(os.fsdecode(_note_path(account, place).read_bytes()))
        broker = tomllib.loads(read_text(config, _MAX_CONFIG_BYTES)).get("broker")
    except (InputError, OSError, RuntimeError, ValueError):
        return None
    return config if isinstance(broker, dict) and not broker.get("shared") else None


def _note_path(account: str, place: str) -> Path:
    """Return the cache file that names the config behind an account's orders from `place`."""
    return user_cache_path("trader") / "accounts" / digest(f"{account} {place}")

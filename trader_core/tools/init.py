"""`trader init` writes a starter config, and a place for the keys."""

from importlib.resources import files
from pathlib import Path

from trader_core.api.errors import InputError

_KEYS = """\
# Keep this file to yourself.
ANTHROPIC_API_KEY=
APCA_API_KEY_ID=
APCA_API_SECRET_KEY=
"""
_PRIVATE = (b".env", b".trader-cache/", b"*.db", b"*.db-*", b"*.db.*")


def write_first_config(path: Path) -> list[Path]:
    """Return the files that were written or added to. Nothing is overwritten."""
    if path.exists():
        raise InputError(f"{path} exists already. Edit it, or name another with --config.")
    path.parent.mkdir(parents=True, exist_ok=True)
    ignored = _ignore_private_files(path.with_name(".gitignore"))
    starter = files(__package__).joinpath("trader.toml").read_text(encoding="utf-8")
    wanted = {path: starter, path.with_name(".env"): _KEYS}
    new = [file for file in wanted if not file.exists()]
    for file in new:
        file.touch(mode=0o600 if file.name == ".env" else 0o666)
        file.write_text(wanted[file], encoding="utf-8")
    return [*new, *ignored]


def _ignore_private_files(path: Path) -> list[Path]:
    """Keep the keys, the journals and the cache out of git. Return the file if it has changed."""
    text = path.read_bytes() if path.exists() else b""
    # A line that starts with ! can undo any pattern above it.
    in_force = (b"\n" + text).rpartition(b"\n!")[2].splitlines()[1:]
    if not (missing := [pattern for pattern in _PRIVATE if pattern not in in_force]):
        return []
    with path.open("ab") as file:
        file.write(b"\n" * (text[-1:] not in (b"", b"\n")) + b"\n".join(missing) + b"\n")
    return [path]

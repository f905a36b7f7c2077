"""`trader init`: a starter config, and a place for the keys."""

from importlib.resources import files
from pathlib import Path

from trader_core.api.errors import InputError

_KEYS = """\
# Keep this file to yourself.
ANTHROPIC_API_KEY=
APCA_API_KEY_ID=
APCA_API_SECRET_KEY=
"""
_IGNORED = ".env\n.trader-cache/\n*.db\n*.db-*\n*.lock\n"


def write_first_config(path: Path) -> list[Path]:
    """The files that it wrote. None is overwritten."""
    if path.exists():
        raise InputError(f"{path} exists already. Edit it, or name another with --config.")
    starter = files(__package__).joinpath("trader.toml").read_text(encoding="utf-8")
    wanted = {path: starter, path.with_name(".env"): _KEYS, path.with_name(".gitignore"): _IGNORED}
    new = [file for file in wanted if not file.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    for file in new:
        file.touch(mode=0o600 if file.name == ".env" else 0o666)
        file.write_text(wanted[file], encoding="utf-8")
    return new

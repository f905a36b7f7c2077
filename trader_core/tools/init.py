"""`trader init` writes a starter config, and a place for the keys."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from string import Template
from textwrap import fill, indent

from trader_core.api.errors import InputError

_KEYS = """\
# Keep this file to yourself.
ANTHROPIC_API_KEY=
APCA_API_KEY_ID=
APCA_API_SECRET_KEY=
"""
_PRIVATE = (b".env", b".trader-cache/", b"*.db", b"*.db-*", b"*.db.*", b"trader.html")


# Large US companies, as of late 2025.
_THIRTY = """
AAPL ABBV AMZN AVGO BAC BRK-B CAT COST CSCO CVX GE GOOGL HD JNJ JPM KO LLY MA MCD META MRK MSFT
NFLX NVDA PG TSLA UNH V WMT XOM"""
_SEVENTY_MORE = """
ABT ACN ADBE ADI ADP AMAT AMD AMGN AMT AXP BA BKNG BLK BMY BSX C CB CL CMCSA CME COP CRM CVS DE DHR
DIS DUK EMR ETN FDX GD GILD GM GS HON IBM INTC INTU ISRG LIN LMT LOW LRCX MDLZ MDT MMM MO MS MU NEE
NKE NOW ORCL PEP PFE PGR PLD PM QCOM RTX SBUX SCHW SO SPGI T TMO TXN UNP VZ WFC"""
_USUAL = {"name": "sonnet", "model": "claude-sonnet-5-6", "daily_calls": 300, "daily_cost": 5}
_CHEAP = {"name": "haiku", "model": "claude-haiku-5-5", "daily_calls": 500, "daily_cost": 1}


def write_first_config(path: Path, *, wide: bool = False) -> list[Path]:
    """Write a starter config, its symbols' sectors and a .env file, and add to .gitignore.

    Return the files that were written or added to. Nothing is overwritten.
    """
    place, text = _sp500_beside(path)
    return _write_project(path, {path: _starter_config(wide, place.name), place: text})


def write_forecast_config(path: Path) -> list[Path]:
    """Do as `write_first_config`, with a config of forecasts on the S&P 500, and its members."""
    place, members = _sp500_beside(path)
    config = Template(_shipped("forecast.toml.txt")).substitute(members=place.name)
    return _write_project(path, {path: config, place: members})


def _write_project(config: Path, contents: Mapping[Path, str]) -> list[Path]:
    """Write each text to its file, unless that exists, with .env and .gitignore beside the config.

    Return the files that were written or added to. Refuse if the config exists.
    """
    if config.exists():
        raise InputError(f"{config} exists already. Edit it, or name another with --config.")
    config.parent.mkdir(parents=True, exist_ok=True)
    ignored = _ignore_private_files(config.with_name(".gitignore"))
    wanted = {**contents, config.with_name(".env"): _KEYS}
    new = [file for file in wanted if not file.exists()]
    for file in new:
        file.touch(mode=0o600 if file.name == ".env" else 0o666)
        file.write_text(wanted[file], encoding="utf-8")
    return [*new, *ignored]


def _sp500_beside(config: Path) -> tuple[Path, str]:
    """Return a path for the list of the S&P 500 with its sectors, and that list.

    The path is the first of sp500.csv, sp500-2.csv and so on that is free or has just this text.
    """
    text = _shipped("sp500.csv")
    place, number = config.with_name("sp500.csv"), 1
    while place.exists() and not (place.is_file() and place.read_bytes() == text.encode()):
        number += 1
        place = config.with_name(f"sp500-{number}.csv")
    return place, text


def _shipped(name: str) -> str:
    """Return the text of one of the files that come with `init`."""
    return (files(__package__) / "init_data" / name).read_text(encoding="utf-8")


def _starter_config(wide: bool, sectors: str) -> str:
    """Return the starter config's text: with 30 symbols, or if `wide` 100 and a cheap model."""
    symbols = _THIRTY.split()
    if wide:
        symbols += _SEVENTY_MORE.split()
    quoted = " ".join(f'"{symbol}",' for symbol in sorted(symbols))
    lines = indent(fill(quoted, 90, break_on_hyphens=False), "    ")
    template = Template(_shipped("trader.toml.txt"))
    return template.substitute(_CHEAP if wide else _USUAL, symbols=lines, sectors=sectors)


def _ignore_private_files(path: Path) -> list[Path]:
    """Add the keys, journals and cache to a .gitignore. Return its path in a list if it changed."""
    text = path.read_bytes() if path.exists() else b""
    # A line that starts with ! can undo any pattern above it.
    in_force = (b"\n" + text).rpartition(b"\n!")[2].splitlines()[1:]
    missing = [pattern for pattern in _PRIVATE if pattern not in in_force]
    if not missing:
        return []
    with path.open("ab") as file:
        if text and not text.endswith(b"\n"):
            file.write(b"\n")
        file.write(b"\n".join(missing) + b"\n")
    return [path]

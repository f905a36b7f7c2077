"""Alpaca lists US shares only, and writes a share class after a dot."""

import re
from http import HTTPStatus

from trader_plugins.http import Refusal

_US_SYMBOL = re.compile(r"[A-Z0-9]+(-[A-Z0-9]+)?")


def is_us_symbol(symbol: str) -> bool:
    return _US_SYMBOL.fullmatch(symbol) is not None


def to_alpaca(symbol: str) -> str:
    return symbol.replace("-", ".")


def from_alpaca(symbol: str) -> str:
    return symbol.replace(".", "-")


def is_invalid_symbol(refusal: Refusal) -> bool:
    return refusal.status == HTTPStatus.BAD_REQUEST and "invalid symbol" in refusal.reason.lower()

"""The connection to one Alpaca host, and Alpaca's way of writing symbols."""

import re
from collections.abc import Callable, Sequence
from http import HTTPStatus
from typing import TYPE_CHECKING, Annotated, Any, TypeVar
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field

from trader_core import secret
from trader_plugins.http import BaseUrl, Refusal, Service, ServiceSettings

if TYPE_CHECKING:
    from alpaca.common.rest import RESTClient

T = TypeVar("T")
Client = TypeVar("Client", bound="RESTClient")

DATA_URL = "https://data.alpaca.markets"
NEW_YORK = ZoneInfo("America/New_York")

# Alpaca's dashboard shows the address with the version, which the SDK adds again.
AlpacaUrl = Annotated[BaseUrl, AfterValidator(lambda url: url.removesuffix("/v2"))]

_US_SYMBOL = re.compile(r"[A-Z0-9]+(-[A-Z0-9]+)?")


class AlpacaSettings(ServiceSettings):
    """The settings that the feed and the broker share."""

    base_url: AlpacaUrl | None = Field(
        default=None, description="An address to use in place of Alpaca's own."
    )


class Connection(Service):
    """One Alpaca host, with the keys, the retries and the SDK's clients for it."""

    def __init__(self, settings: ServiceSettings, url: str, *, down_after: int = 5) -> None:
        super().__init__("Alpaca", settings, down_after=down_after)
        self._url = url
        self._keys = secret("APCA_API_KEY_ID"), secret("APCA_API_SECRET_KEY")
        self._clients: dict[type, Any] = {}

    def client(self, kind: type[Client]) -> Client:
        """Return the SDK client of this class, made on first use.

        It gives plain JSON, because the SDK's models raise on a status that they do not know.
        """
        from trader_plugins.alpaca.session import AlpacaSession

        if kind not in self._clients:
            key, secret_key = self._keys
            options: dict[str, Any] = {"raw_data": True, "url_override": self._url}
            client = kind(api_key=key, secret_key=secret_key, **options)
            client._session = AlpacaSession(self)
            self._clients[kind] = client
        known: Client = self._clients[kind]
        return known


def is_us_symbol(symbol: str) -> bool:
    """Tell whether a symbol looks like a US share's, such as AAPL or BRK-B."""
    return _US_SYMBOL.fullmatch(symbol) is not None


def to_alpaca(symbol: str) -> str:
    """Write a share class after a dot, as Alpaca does: BRK-B gives BRK.B."""
    return symbol.replace("-", ".")


def from_alpaca(symbol: str) -> str:
    """Write a share class after a dash, as the core does: BRK.B gives BRK-B."""
    return symbol.replace(".", "-")


def is_invalid_symbol(refusal: Refusal) -> bool:
    """Tell whether Alpaca refused a request because it does not know a symbol in it."""
    return refusal.status == HTTPStatus.BAD_REQUEST and "invalid symbol" in refusal.reason.lower()


def without_invalid(
    names: Sequence[str], fetch: Callable[[Sequence[str]], T]
) -> tuple[T | None, Sequence[str]]:
    """Return what `fetch` gives for the names that Alpaca takes, and those names.

    One invalid symbol fails a whole request. If the refusal does not name it, it is found by
    halving the list. With no valid name, the result is None.
    """
    while names:
        try:
            return fetch(names), names
        except Refusal as refusal:
            if not is_invalid_symbol(refusal):
                raise
            blamed = names if len(names) == 1 else re.split(r"[\s,:]+", refusal.reason)
            valid = [name for name in names if name not in blamed]
            if len(valid) == len(names):
                halves = names[: len(names) // 2], names[len(names) // 2 :]
                valid = [name for half in halves for name in without_invalid(half, fetch)[1]]
            if len(valid) == len(names):
                raise
            names = valid
    return None, names

"""Which account the broker talks to, and where."""

from typing import Self
from urllib.parse import urlsplit

from pydantic import StrictBool, model_validator

from trader_plugins.services.alpaca.connection import DATA_URL, AlpacaSettings, AlpacaUrl

_PAPER_HOST = "paper-api.alpaca.markets"
_LIVE_HOST = "api.alpaca.markets"


class AlpacaBrokerSettings(AlpacaSettings):
    paper: StrictBool = True
    data_url: AlpacaUrl | None = None

    @model_validator(mode="after")
    def _paper_stays_off_the_live_host(self) -> Self:
        if self.paper and _host(self.trading_address) == _LIVE_HOST:
            raise ValueError("base_url is Alpaca's real-money host, but paper is true")
        return self

    @property
    def trading_address(self) -> str:
        return self.base_url or f"https://{_PAPER_HOST if self.paper else _LIVE_HOST}"

    @property
    def data_address(self) -> str:
        """A stand-in for the trading host stands in for the data host too."""
        is_alpaca = _host(self.trading_address) in (_PAPER_HOST, _LIVE_HOST)
        return self.data_url or (DATA_URL if is_alpaca else self.trading_address)


def _host(url: str) -> str:
    return (urlsplit(url).hostname or "").rstrip(".")

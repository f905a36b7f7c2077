"""Corporate actions: splits, dividends, spin-offs, mergers and renames."""

from dataclasses import dataclass
from datetime import date
from typing import Self


@dataclass(frozen=True, slots=True)
class CorporateAction:
    """One thing that a company does to its shares, as feeds and brokers list it.

    It takes effect at the open of `ex_date`, for the shares held at the close before.
    """

    symbol: str
    ex_date: date
    split: float = 1.0
    """New shares per old share. A stock dividend of 5% is 1.05."""
    dividend: float = 0.0
    """Cash per share."""
    new_symbol: str | None = None
    new_shares: float = 0.0
    """How many shares of `new_symbol` each share brings."""
    payout: float | None = None
    """Set when the shares cease to exist: the cash for each, which may be 0."""

    @classmethod
    def spin_off(cls, symbol: str, ex_date: date, new_symbol: str, shares: float) -> Self:
        """Return a spin-off: each share stays, and brings `shares` shares of `new_symbol`."""
        return cls(symbol, ex_date, new_symbol=new_symbol, new_shares=shares)

    @classmethod
    def merger(
        cls, symbol: str, ex_date: date, cash: float = 0, into: str | None = None, shares: float = 0
    ) -> Self:
        """Return a merger: each share is exchanged for `cash` and for `shares` shares of `into`.

        With neither, the shares become worthless.
        """
        return cls(symbol, ex_date, new_symbol=into, new_shares=shares, payout=cash)

    @classmethod
    def rename(cls, symbol: str, ex_date: date, new_symbol: str) -> Self:
        """Return a change of ticker: each share becomes one share of `new_symbol`."""
        return cls.merger(symbol, ex_date, into=new_symbol, shares=1)

    @property
    def restructures(self) -> bool:
        """Whether it brings shares of another symbol or ends this one's.

        That is so for anything but a plain split or dividend.
        """
        return self.new_symbol is not None or self.payout is not None

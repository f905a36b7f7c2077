"""The symbol's recent return against its sector's."""

from pydantic import Field

from trader_core import Context, Facts, NoCoverage, Section, Settings, fmt
from trader_plugins.sections.benchmark import return_between

_FUNDS = {
    "Basic Materials": "XLB",
    "Communication Services": "XLC",
    "Consumer Cyclical": "XLY",
    "Consumer Defensive": "XLP",
    "Energy": "XLE",
    "Financial Services": "XLF",
    "Healthcare": "XLV",
    "Industrials": "XLI",
    "Real Estate": "XLRE",
    "Technology": "XLK",
    "Utilities": "XLU",
}


class AgainstSector(Section):
    """The symbol's return minus that of its sector's watched fund, over the same dates."""

    name = "sector"
    version = "1"
    uses = ()
    samples = (
        {"sector": "Made-up Goods", "fund": "FUND", "days": 20, "own": 0.042, "theirs": 0.015},
        {"sector": "Made-up Goods", "fund": None, "days": 20, "own": 0.042, "theirs": None},
    )

    class Config(Settings):
        days: int = Field(
            20,
            ge=1,
            le=250,
            description="Over how many trading days to compare the symbol with its sector.",
        )
        funds: dict[str, str] = Field(
            _FUNDS,
            description="The fund that stands for each sector. It is used if it is a watched "
            "symbol.",
        )

    config: Config

    def gather(self, context: Context) -> Facts:
        """Return the symbol's sector, the fund that tracks it, and the returns of symbol and fund.

        They span the last `days` sessions. The fund is None unless its bars are loaded. Raise
        `NoCoverage` if the sector is unknown.
        """
        bars, market = context.bars, context.market
        days = self.config.days
        sector = market.sector(context.symbol)
        if sector is None:
            raise NoCoverage("its sector is unknown")
        loaded = {*market.watched, *market.symbols, market.benchmark} - {context.symbol}
        fund = next((s for s in (sector, self.config.funds.get(sector)) if s and s in loaded), None)
        facts = {"sector": sector, "fund": fund, "days": days, "own": None, "theirs": None}
        if len(bars) <= days:
            return facts
        span = bars.day(-1 - days), bars.day(-1)
        theirs = return_between(market.bars(fund), *span) if fund else None
        return {**facts, "own": return_between(bars, *span), "theirs": theirs}

    def render(self, facts: Facts) -> str:
        """Write the sector, the symbol's return, that of the sector's fund, and the gap."""
        own, theirs, fund = facts["own"], facts["theirs"], facts["fund"]
        gap = None if own is None or theirs is None else own - theirs
        return (
            f"Sector: {fmt.quote(facts['sector'], 60)}\n"
            f"Return over {fmt.count(facts['days'])} trading days: {fmt.percent(own)}, "
            f"against {fmt.percent(theirs)} for {fund or 'the sector'}\n"
            f"Difference: {fmt.percent(gap)}"
        )

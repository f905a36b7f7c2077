"""The built-in prompt sections."""

from trader_core import Section, hookimpl
from trader_plugins.sections.analyst import Analyst
from trader_plugins.sections.benchmark import AgainstBenchmark
from trader_plugins.sections.earnings import Earnings
from trader_plugins.sections.history import RecentDecisions
from trader_plugins.sections.limits import LimitsInForce
from trader_plugins.sections.market import WholeMarket
from trader_plugins.sections.news import News
from trader_plugins.sections.portfolio import WholePortfolio
from trader_plugins.sections.position import HeldPosition
from trader_plugins.sections.prices import RecentPrices
from trader_plugins.sections.sector import AgainstSector
from trader_plugins.sections.technicals import Technicals


@hookimpl
def trader_sections() -> list[type[Section]]:
    """Return the built-in section classes."""
    return [
        RecentPrices,
        HeldPosition,
        News,
        Analyst,
        Technicals,
        AgainstBenchmark,
        Earnings,
        LimitsInForce,
        RecentDecisions,
        AgainstSector,
        WholeMarket,
        WholePortfolio,
    ]

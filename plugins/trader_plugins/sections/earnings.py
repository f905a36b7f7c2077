"""When the company next reports."""

from trader_core import Context, Facts, NoCoverage, Section, fmt


class Earnings(Section):
    """The next earnings date, and the days to it."""

    name = "earnings"
    version = "1"
    uses = ("earnings",)
    samples = ({"next": "2024-04-25", "days": 48},)

    def gather(self, context: Context) -> Facts:
        """Return the next earnings date and the calendar days to it, or raise `NoCoverage`."""
        today = context.as_of.time.date()
        upcoming = [day for day in context.feeds.earnings() if day >= today]
        if not upcoming:
            raise NoCoverage("no coming earnings date is known")
        return {"next": min(upcoming), "days": (min(upcoming) - today).days}

    def render(self, facts: Facts) -> str:
        """Write the next earnings date, and the calendar days until then."""
        return (
            f"Next earnings date: {fmt.text(facts['next'])}\n"
            f"Calendar days until then: {fmt.count(facts['days'])}"
        )

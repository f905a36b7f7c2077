"""What analysts recommend."""

from trader_core import Context, Facts, Section, fmt

_GRADES = ("strong_buy", "buy", "hold", "sell", "strong_sell")


class Analyst(Section):
    """Rating counts, their mean, and the price target's upside."""

    name = "analyst"
    version = "1"
    uses = ("analyst",)
    samples = (
        {
            "day": "2024-03-01",
            **dict(zip(_GRADES, (6, 14, 9, 2, 0), strict=True)),
            "mean": 2.23,
            "derived": False,
            "target": "118.50",
            "upside": 0.131265,
        },
        {"day": "2024-03-01", "mean": 2.5, "derived": True},
    )

    def gather(self, context: Context) -> Facts:
        """Return the ratings, with the mean derived from the counts if the feed has none.

        A mean outside 1 to 5, or a target that is not above 0, counts as absent.
        """
        ratings = context.feeds.analyst()
        counts = {grade: getattr(ratings, grade) for grade in _GRADES}
        mean, derived = fmt.measured(ratings.mean), False
        if mean is not None and not 1 <= mean <= 5:
            mean = None
        if mean is None and None not in counts.values() and (total := sum(counts.values())):
            scores = sum(score * count for score, count in enumerate(counts.values(), start=1))
            mean, derived = scores / total, True
        target = fmt.measured(ratings.target_price)
        if target is not None and target <= 0:
            target = None
        return {
            "day": ratings.day,
            **counts,
            "mean": mean,
            "derived": derived,
            "target": target and fmt.price(target),
            "upside": target and round(target / context.bars.close[-1] - 1, 6),
        }

    def render(self, facts: Facts) -> str:
        """Write the count of each rating, their mean, and the price target with its upside."""
        counts = ", ".join(f"{g.replace('_', ' ')} {fmt.count(facts[g])}" for g in _GRADES)
        derived = " (derived from the counts)" if facts["derived"] else ""
        return (
            f"Ratings as of {fmt.text(facts['day'])}: {counts}\n"
            f"Mean, from 1 (strong buy) to 5 (strong sell): {fmt.number(facts['mean'])}{derived}\n"
            f"Price target: {fmt.price(facts['target'])}; "
            f"upside over the last close: {fmt.percent(facts['upside'])}"
        )

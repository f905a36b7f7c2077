"""The book's own last decisions on the symbol."""

from dataclasses import fields

from pydantic import Field

from trader_core import Context, Facts, PastDecision, Section, Settings, fmt

_REASON_LENGTH = 160


class RecentDecisions(Section):
    """This book's last few decisions on the symbol, and what became of them."""

    name = "history"
    version = "1"
    scope = "book"
    uses = ()
    samples = (
        {
            "decisions": [
                {"day": "2024-03-07", "action": "hold", "fault": "timeout"},
                {"day": "2024-03-06", "action": "hold", "confidence": 0.5, "reason": "No change."},
                {
                    "day": "2024-03-04",
                    "action": "buy",
                    "confidence": 0.7,
                    "size_pct": 50,
                    "reason": "A made-up reason.",
                    "outcome": "filled",
                    "fill_price": "101.25",
                },
                {"day": "2024-03-01", "action": "buy", "confidence": 0.4, "outcome": "blocked"},
            ]
        },
        {"decisions": []},
    )
    added_samples = (
        {
            "decisions": [
                {"day": "2024-03-05", "action": "buy", "weight_pct": 17, "outcome": "not_filled"}
            ]
        },
        {"decisions": None},
    )
    fingerprint_with_added = "49c9734622d657b8"

    class Config(Settings):
        count: int = Field(3, ge=1, le=20, description="How many decisions to show.")

    config: Config

    def gather(self, context: Context) -> Facts | None:
        """Return the book's last `count` decisions on the symbol; None without a book."""
        if context.book is None:
            return None
        return {"decisions": [_facts_of(past) for past in context.book.recent[: self.config.count]]}

    def render(self, facts: Facts) -> str:
        """Write a line for each past decision, or say that there are none."""
        if facts["decisions"] is None:
            return ""
        return (
            "\n".join(map(_decision_line, facts["decisions"]))
            or "No earlier decisions on this symbol."
        )


def _facts_of(past: PastDecision) -> Facts:
    """Return a past decision's fields, with a short reason. Of a fault, only its day and code."""
    if past.fault:
        return {"day": past.day, "fault": past.fault}
    facts = {field.name: getattr(past, field.name) for field in fields(past)}
    return facts | {"reason": fmt.one_line(past.reason, _REASON_LENGTH)}


def _decision_line(past: Facts) -> str:
    """Return the line on one past decision: its day, action, size, outcome and reason."""
    day = fmt.text(past["day"])
    if past["fault"]:
        return f"- {day}: no decision was made (a technical fault)"
    parts = [fmt.text(past["action"]), f"confidence {fmt.number(past['confidence'])}"]
    if past["action"] != "hold":
        if past["weight_pct"] is not None:
            parts.append(f"to {past['weight_pct']:g}% of equity")
        if past["size_pct"] is not None:
            parts.append(f"size {past['size_pct']:g}%")
        price = f" at {fmt.price(past['fill_price'])}" if past["outcome"] == "filled" else ""
        parts.append(fmt.text(past["outcome"]).replace("_", " ") + price)
    return f"- {day}: {', '.join(parts)}: {fmt.quote(past['reason'], _REASON_LENGTH)}"
